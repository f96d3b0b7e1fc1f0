import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface, type Interface } from "node:readline";
import { ROOT } from "./chromium";
import type { Observation } from "./steering";

function awaitLine(lines: Interface, part: string): Promise<string> {
  return new Promise((resolve, reject) => {
    lines.on("line", (line) => line.includes(part) && resolve(line.trim()));
    lines.on("close", () => reject(new Error(`a program ended without printing ${part}; see its errors above`)));
  });
}

/** A `memlane up` of a test's own, and the workloads that run on it. */
export class LocalNode {
  address = "";
  private readonly directory = mkdtempSync(join(tmpdir(), "memlane-web-"));
  private readonly adminSocket = join(this.directory, "admin.sock");
  private readonly processes: ChildProcess[] = [];

  private run(program: string, args: string[], workload = "") {
    const child = spawn(join(ROOT, program), args, {
      env: {
        ...process.env,
        MEMLANE_SOCKET: join(this.directory, "memlane.sock"),
        XDG_STATE_HOME: this.directory,
        MEMLANE_WORKLOAD: workload,
        OPENBLAS_NUM_THREADS: "1",
      },
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.processes.push(child);
    return createInterface(child.stdout);
  }

  async start() {
    this.address = await awaitLine(
      this.run("bin/memlane", ["up", "--log", "warn", "--admin-socket", this.adminSocket]),
      "#token=",
    );
    return this;
  }

  /** Starts a caller and its server, and returns the way to the caller's latest observation. */
  async traffic(caller: string, server: string): Promise<() => Observation> {
    const program = join(ROOT, "e2e/programs/observed.py");
    this.run(".venv/bin/python", [program, "serve", server], server);
    const lines = this.run(".venv/bin/python", [program, "call", server], caller);
    let latest = await awaitLine(lines, "{");
    lines.on("line", (line) => (latest = line));
    return () => JSON.parse(latest) as Observation;
  }

  /** Gives a workload a policy of its own, through the sidecar's admin socket. */
  async givePolicy(namespace: string, workload: string) {
    const sent = request({
      socketPath: this.adminSocket,
      method: "PUT",
      path: `/v1/policies/workloads/${namespace}/${workload}`,
    }).end("{}");
    const [answer] = (await once(sent, "response")) as [IncomingMessage];
    if (answer.resume().statusCode !== 200) throw new Error(`the sidecar answered ${answer.statusCode}`);
  }

  /** Callers end first, so that none fails. */
  async stop() {
    for (const child of this.processes.splice(0).reverse()) {
      if (child.kill()) await once(child, "exit");
    }
    rmSync(this.directory, { recursive: true, force: true });
  }
}
