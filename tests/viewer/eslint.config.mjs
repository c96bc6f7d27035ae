import js from "@eslint/js";
import globals from "globals";

/** src/views/viewer/script.rs joins the modules, and knows only named imports and exported declarations. */
const UNJOINABLE = [
  "ImportDefaultSpecifier",
  "ImportNamespaceSpecifier",
  "ImportExpression",
  "ExportDefaultDeclaration",
  "ExportAllDeclaration",
  "ExportSpecifier",
];
const PARSES_HTML = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
  {
    files: ["src/**/*.mjs"],
    rules: {
      "no-restricted-syntax": ["error", ...UNJOINABLE],
      "no-restricted-properties": ["error", ...PARSES_HTML.map((property) => ({ property }))],
    },
  },
  // The queries also run in Node, where the tests hold them to Rust's numbers.
  { files: ["src/**/query/*.mjs"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["**/*.mjs"], ignores: ["src/**/query/*.mjs"], languageOptions: { globals: globals.browser } },
  { files: ["{tests,benches}/**/*.mjs"], languageOptions: { globals: globals.node } },
];
