// Uses the viewer in a headless browser, with mouse and keys, on stored and made-up files. It runs in a folder that has
// ./wallprof and the recordings of tests/fixtures/v1. Its argument is the address at which `view` serves one of them.

import "./page/basics.mjs";
import "./page/choices.mjs";
import "./page/search.mjs";
import "./page/comparing.mjs";
import "./page/controls.mjs";
import "./page/without_ebpf.mjs";
