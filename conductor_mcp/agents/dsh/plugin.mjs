// A DSH plugin: each session's answer tool, a fence around the file tools, and a worker's shell.
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { flushCompileCache } from "node:module";
import { basename, dirname, isAbsolute, join, relative, resolve } from "node:path";
import { createInterface } from "node:readline";

export const name = "conductor";
export const inject = ["tools"];

const output = { schema: { type: "string" }, render: (_, text) => [{ type: "text", text }] };

export function apply(ctx, { answerFile, shell }) {
  ctx.on("agent/created", ({ agent }) => {
    // The SDK's prompt waits for the turn's end. A message that steers must not.
    agent.followup = agent.steer;
    agent.ctx.tools.register({
      ...JSON.parse(readFileSync(answerFile, "utf8")),
      description: "Hand in your answer. This ends your turn.",
      output,
      // The conductor reads the arguments from the session's events, and validates them.
      async execute(_, exec) {
        exec.concludeTurn();
        setTimeout(flushCompileCache).unref(); // It is otherwise saved only at a graceful exit.
        return "Received.";
      },
    });
  });

  ctx.tools.guard(({ name, arguments: args, agent }) => {
    const path = args?.file_path ?? args?.path;
    if (typeof path !== "string") return;
    const root = realpathSync(agent.session.header.cwd);
    const inside = relative(root, real(isAbsolute(path) ? path : `${root}/${path}`));
    if (inside.split("/")[0] === ".." || path.startsWith("~") || path.split("/").includes("..")) {
      return `${name} works only on plain paths inside the project`;
    }
  });

  if (shell) ctx.tools.register(bash());
  unpackAlone("system.node", dirname(answerFile));
}

// To load this small addon, which locks a session's file, DSH's packager would unpack or compare
// the 81 MB around it at every start.
function unpackAlone(addon, folder) {
  const load = process.dlopen.bind(process);
  process.dlopen = (module, file, ...flags) => {
    const packed = file.startsWith("/snapshot/") && basename(file) === addon;
    if (!packed) return load(module, file, ...flags);
    const copy = join(folder, addon);
    rmSync(copy, { force: true }); // macOS refuses a library that was overwritten in place.
    writeFileSync(copy, readFileSync(file));
    return load(module, copy, ...flags);
  };
}

// The real path, also of a file that does not exist yet.
function real(path) {
  try {
    return realpathSync(path);
  } catch {
    return join(real(dirname(resolve(path))), basename(path));
  }
}

// The conductor runs each command. It is asked over the SDK's own stream, and the SDK passes over
// an answer to a request that it did not make.
function bash() {
  const answers = new EventEmitter();
  let lines;
  return {
    name: "bash",
    description: "Run a shell command in the project's folder. Nothing outlives the command.",
    parameters: {
      type: "object",
      required: ["command"],
      properties: {
        command: { type: "string" },
        timeout_seconds: { type: "number", description: "600 unless given" },
      },
    },
    output,
    async execute({ command, timeout_seconds }, { signal }) {
      // Not before the SDK listens too, or it would miss the first lines.
      lines ??= createInterface({ input: process.stdin }).on("line", (line) => {
        try {
          const { id, result } = JSON.parse(line);
          answers.emit(id, result);
        } catch {} // The SDK may have been halfway through the first line.
      });
      const id = randomUUID();
      const params = { command: String(command), seconds: Number(timeout_seconds) || 600 };
      process.stdout.write(`${JSON.stringify({ id, method: "conductor/bash", params })}\n`);
      const [{ output, failure }] = await once(answers, id, { signal });
      if (failure) throw new Error(failure);
      return output || "(no output)";
    },
  };
}
