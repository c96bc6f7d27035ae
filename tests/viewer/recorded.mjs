// As page.mjs, on the recordings that tests/cli/viewer/page.rs has just made.

import "./page/build.mjs";
import "./page/server.mjs";
import "./page/resources.mjs";
