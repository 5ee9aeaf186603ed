// A DSH plugin: each session's answer tool, a fence around the file tools, and a worker's shell.
import { spawn } from "node:child_process";
import { readFileSync, realpathSync } from "node:fs";
import { flushCompileCache } from "node:module";
import { basename, dirname, isAbsolute, join, relative, resolve } from "node:path";

export const name = "conductor";
export const inject = ["tools"];

const OUTPUT_CHARS = 30_000;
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

  if (shell) ctx.tools.register(bash(shell));
}

// The real path, also of a file that does not exist yet.
function real(path) {
  try {
    return realpathSync(path);
  } catch {
    return join(real(dirname(resolve(path))), basename(path));
  }
}

// DSH's own shell sandbox leaves the network and Unix sockets open, so commands run in ours.
function bash({ argv, hiddenVariables }) {
  const env = { ...process.env };
  for (const variable of hiddenVariables) delete env[variable];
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
    execute: ({ command, timeout_seconds = 600 }, { signal, agent }) =>
      new Promise((succeed, fail) => {
        const child = spawn(argv[0], [...argv.slice(1), command], {
          cwd: agent.session.header.cwd,
          env,
          signal,
          timeout: timeout_seconds * 1000,
          killSignal: "SIGKILL",
          stdio: ["ignore", "pipe", "pipe"],
        });
        let text = "";
        for (const stream of [child.stdout, child.stderr]) {
          stream.setEncoding("utf8").on("data", (chunk) => {
            text += chunk;
            if (text.length > OUTPUT_CHARS) text = `[start cut]\n${text.slice(-OUTPUT_CHARS)}`;
          });
        }
        child.on("error", fail);
        child.on("close", (code) =>
          code === 0 ? succeed(text || "(no output)") : fail(new Error(`${text}\nExit code ${code}`)),
        );
      }),
  };
}
