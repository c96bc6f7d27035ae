"""Reads a trace with Perfetto's published schema, checks its references and nesting, and prints its events as JSON."""

import importlib
import json
import sys
from typing import Any

schema = importlib.import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")


def read(path: str) -> list[dict[str, Any]]:
    trace = schema.Trace()
    with open(path, "rb") as file:
        trace.ParseFromString(file.read())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in the schema"
    assert trace.packet[0].sequence_flags & schema.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED

    interned: dict[tuple[str, int], Any] = {}
    threads: dict[int, int] = {0: 0}
    times: dict[int, int] = {}
    counters: dict[int, str] = {}
    open_slices: dict[int, dict[str, Any]] = {}
    events = []

    def function(iid: int) -> str:
        frame = interned["frames", iid]
        mapping = interned["mappings", frame.mapping_id]
        assert all(("mapping_paths", part) in interned for part in mapping.path_string_ids)
        return str(interned["function_names", frame.function_name_id].str.decode())

    for packet in trace.packet:
        for field, items in packet.interned_data.ListFields():
            for item in items:
                assert item.iid != 0 and (field.name, item.iid) not in interned
                interned[field.name, item.iid] = item
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in threads
            threads[track.uuid] = track.thread.tid or threads[track.parent_uuid]
            if track.HasField("counter"):
                assert track.counter.unit == schema.CounterDescriptor.UNIT_SIZE_BYTES
                counters[track.uuid] = track.name
            continue
        event, time = packet.track_event, packet.timestamp
        assert time >= times.get(event.track_uuid, 0), "a track goes back in time"
        times[event.track_uuid] = time
        if event.type == schema.TrackEvent.TYPE_COUNTER:
            events.append({
                "tid": 0, "time": time, "duration": 0, "weight": event.counter_value, "category": "counter",
                "name": counters[event.track_uuid], "stack": [], "details": {},
            })
            continue
        if event.type == schema.TrackEvent.TYPE_SLICE_END:
            begun = open_slices.pop(event.track_uuid)
            begun["duration"] = time - begun["time"]
            continue
        frames = interned["callstacks", event.callstack_iid].frame_ids if event.callstack_iid else []
        events.append({
            "tid": threads[event.track_uuid], "time": time, "duration": 0, "weight": int(event.callstack_weight),
            "category": event.categories[0], "name": interned["event_names", event.name_iid].name,
            "stack": [function(iid) for iid in frames],
            "details": {detail.name: detail.string_value for detail in event.debug_annotations},
        })
        assert event.track_uuid not in open_slices, "slices overlap"
        if event.type == schema.TrackEvent.TYPE_SLICE_BEGIN:
            open_slices[event.track_uuid] = events[-1]
    assert not open_slices
    return events


json.dump([event for path in sys.argv[1:] for event in read(path)], sys.stdout)
