// Loaded by each Node process in a check, to have Jest and Vitest report their tests by name.
const { appendFileSync } = require("node:fs");
const { basename, join } = require("node:path");

const folder = process.env.CONDUCTOR_REPORTS;
const [, script = "", ...args] = process.argv;
const program = basename(script).replace(/\.[cm]?js$/, "");
const report = folder && join(folder, `${process.pid}.json`);
const given = (...flags) => args.some((arg) => flags.some((flag) => arg.startsWith(flag)));
// Before a `--`, after which everything is a file name.
const add = (...flags) => {
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
};

if (!folder || given("--json", "--outputFile", "--version", "--help")) {
  // The command has its own use for the report.
} else if (program === "jest") {
  add("--json", `--outputFile=${report}`);
} else if (program === "vitest" && !given("--reporter=json")) {
  add(...(given("--reporter") ? [] : ["--reporter=default"]));
  add("--reporter=json", `--outputFile.json=${report}`);
} else if (process.env.NODE_TEST_CONTEXT && !process.env.CONDUCTOR_TEST_FILE) {
  // Node's runner counts a test file that exits early with 0 as one passing test.
  process.env.CONDUCTOR_TEST_FILE = script;
  const exit = process.exit;
  process.exit = (code) => {
    const byTheRunner = /\(?node:internal\/test_runner/.test(new Error().stack.split("\n")[2]);
    const usesRunner = /node:test/.test(require("node:fs").readFileSync(script, "utf8"));
    if (usesRunner && !byTheRunner) {
      appendFileSync(`${report}l`, JSON.stringify([basename(script), "started"]) + "\n");
    }
    exit(code);
  };
}
