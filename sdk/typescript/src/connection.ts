import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { type ClientOptions, type ErrorKind, VmctlError, type VmctlEvent } from "./types.js";

const EXIT_PATIENCE_MS = 30_000;

interface Message {
  id?: number;
  method?: string;
  params: VmctlEvent;
  result?: unknown;
  error?: { message: string; data?: { kind?: ErrorKind } };
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** The `vmctl rpc` process. */
export class Connection {
  readonly #child;
  readonly #exited: Promise<void>;
  readonly #waiting = new Map<number | undefined, Waiter>();
  #lastId = 0;
  #failure: VmctlError | undefined;

  constructor({ command = ["vmctl"], pool, onEvent }: ClientOptions) {
    const [program = "", ...words] = command;
    const options = pool === undefined ? [] : [`--pool=${pool}`];
    const child = spawn(program, [...words, "rpc", ...options], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    this.#child = child;
    this.#exited = new Promise((resolve) => child.on("close", () => resolve()));
    child.on("error", ({ message }) => {
      this.#fail(`cannot run ${program}: ${message}; install vmctl, or pass command`, "failed");
    });
    child.on("close", () => this.#fail("vmctl has exited; its standard error may say why"));
    // A write fails only once the child has gone, which "close" reports.
    child.stdin.on("error", () => undefined);
    createInterface({ input: child.stdout }).on("line", (line) => this.#receive(line, onEvent));
  }

  async request(method: string, params: object, signal?: AbortSignal): Promise<unknown> {
    signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    const id = ++this.#lastId;
    const cancel = () => {
      this.#send({ method: "cancel", params: { request: id } });
      this.#waiting.get(id)?.reject(signal?.reason);
    };
    signal?.addEventListener("abort", cancel);
    try {
      this.#send({ id, method, params });
      return await new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** Resolves once the sandboxes are gone. */
  async close(): Promise<void> {
    this.#send({ method: "shutdown" });
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), EXIT_PATIENCE_MS);
    await this.#exited;
    clearTimeout(timer);
  }

  #send(members: object): void {
    if (this.#child.stdin.writable) {
      this.#child.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...members }) + "\n");
    }
  }

  #receive(line: string, onEvent: ClientOptions["onEvent"]): void {
    const message = parse(line);
    if (message?.method === "event") return onEvent?.(message.params);
    const waiter = this.#waiting.get(message?.id);
    // An error with no id, as for a message that was too long, ends the connection.
    if (!message || !waiter) {
      return this.#fail(`expected an answer from vmctl rpc, but got ${line.slice(0, 200)}`);
    }
    this.#waiting.delete(message.id);
    const { result, error } = message;
    if (error) waiter.reject(new VmctlError(error.message, error.data?.kind ?? "invalid"));
    else waiter.resolve(result);
  }

  #fail(message: string, kind: ErrorKind = "closed"): void {
    this.#failure ??= new VmctlError(message, kind);
    for (const waiter of this.#waiting.values()) waiter.reject(this.#failure);
    this.#waiting.clear();
    this.#child.stdin.end();
  }
}

function parse(line: string): Message | undefined {
  try {
    return JSON.parse(line) as Message;
  } catch {
    return undefined;
  }
}
