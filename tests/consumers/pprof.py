#!/usr/bin/python3
"""Decodes pprof files with Google's protobuf library, checks them as pprof does, and prints each as a line of JSON."""

import gzip
import json
import sys
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore

# The fields of profile.proto and of Pyroscope's push.proto, numbered from 1. A star marks a repeated one.
SCHEMA = {
    "Profile": "*ValueType sample_type, *Sample sample, *Mapping mapping, *Location location, *Function function, "
    "*string string_table, int64 drop_frames, int64 keep_frames, int64 time_nanos, int64 duration_nanos, "
    "ValueType period_type, int64 period, *int64 comment, int64 default_sample_type",
    "ValueType": "int64 type, int64 unit",
    "Sample": "*uint64 location_id, *int64 value, *Label label",
    "Label": "int64 key, int64 str, int64 num, int64 num_unit",
    "Mapping": "uint64 id, uint64 memory_start, uint64 memory_limit, uint64 file_offset, int64 filename, "
    "int64 build_id, bool has_functions, bool has_filenames, bool has_line_numbers, bool has_inline_frames",
    "Location": "uint64 id, uint64 mapping_id, uint64 address, *Line line, bool is_folded",
    "Line": "uint64 function_id, int64 line",
    "Function": "uint64 id, int64 name, int64 system_name, int64 filename, int64 start_line",
    "PushRequest": "*RawProfileSeries series",
    "RawProfileSeries": "*LabelPair labels, *RawSample samples",
    "LabelPair": "string name, string value",
    "RawSample": "bytes raw_profile, string ID",
}


def parse(name: str, data: bytes) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto3")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, text in enumerate(fields.split(", "), 1):
            kind, field_name = text.lstrip("*").split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if text.startswith("*") else field.LABEL_OPTIONAL
            if kind in SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, "." + kind
            else:
                field.type = getattr(field, "TYPE_" + kind.upper())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    parsed = message_factory.MessageFactory(pool).GetPrototype(pool.FindMessageTypeByName(name)).FromString(data)
    size = parsed.ByteSize()
    parsed.DiscardUnknownFields()
    assert parsed.ByteSize() == size, "a field is not in the schema"
    return parsed


def by_id(items: Any) -> dict[int, Any]:
    table = {item.id: item for item in items}
    assert len(table) == len(items) and 0 not in table, "ids must be distinct, and not zero"
    return table


def decode(data: bytes) -> dict[str, Any]:
    profile = parse("Profile", gzip.decompress(data))
    text = list(profile.string_table)
    assert text[0] == ""
    mappings, locations, functions = by_id(profile.mapping), by_id(profile.location), by_id(profile.function)
    types = [text[kind.type] for kind in profile.sample_type]

    def frames(location: Any) -> list[dict[str, Any]]:
        if location.mapping_id:
            mapping = mappings[location.mapping_id]
            assert mapping.memory_start <= location.address < mapping.memory_limit and mapping.has_functions
        lines = [(functions[line.function_id], line.line) for line in location.line]
        return [
            {"name": text[function.name], "file": text[function.filename], "line": line, "location": location.id}
            for function, line in lines
        ]

    samples: list[dict[str, Any]] = [
        {
            "stack": [frame for id in sample.location_id for frame in frames(locations[id])],
            "values": dict(zip(types, sample.value, strict=True)),
            "labels": {text[label.key]: text[label.str] if label.str else label.num for label in sample.label},
        }
        for sample in profile.sample
    ]
    return {
        "units": {text[kind.type]: text[kind.unit] for kind in profile.sample_type},
        "default": text[profile.default_sample_type],
        "totals": {name: sum(sample["values"][name] for sample in samples) for name in types},
        "samples": samples,
        "mappings": [{"file": text[each.filename], "build_id": text[each.build_id]} for each in profile.mapping],
        "period": [text[profile.period_type.type], text[profile.period_type.unit], profile.period],
        "time": profile.time_nanos,
        "duration": profile.duration_nanos,
        "comments": [text[comment] for comment in profile.comment],
    }


if __name__ == "__main__":
    for path in sys.argv[1:]:
        with open(path, "rb") as source:
            print(json.dumps(decode(source.read())))
