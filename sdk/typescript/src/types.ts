/** A script for the guest's shell, or a program and its arguments. */
export type Command = string | readonly string[];

export interface Share {
  path: string;
  writable?: boolean;
}

export interface MachineOptions {
  image?: string;
  cpus?: number;
  memory?: string;
}

export interface SandboxOptions extends MachineOptions {
  network?: "none" | "registries" | "public";
  allow?: readonly string[];
  deny?: readonly string[];
  env?: Record<string, string>;
  shares?: readonly Share[];
}

export interface SpawnOptions {
  cwd?: string;
  env?: Record<string, string>;
  root?: boolean;
  /** In seconds. */
  timeout?: number;
}

export interface ExecOptions extends SpawnOptions {
  input?: string | Uint8Array;
  limit?: number;
  detach?: boolean;
  signal?: AbortSignal;
}

export interface ReadOptions {
  root?: boolean;
  offset?: number;
  length?: number;
}

export interface WriteOptions {
  root?: boolean;
  append?: boolean;
  mode?: number;
}

export interface Exit {
  status: number;
  timedOut: boolean;
  /** What vmctl has to say about the command, such as the hosts that it was refused. */
  notices: string[];
}

export interface Result extends Exit {
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
  truncated: boolean;
}

export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
}

export interface Entry {
  name: string;
  type: "file" | "folder" | "link" | "other";
  size: number;
}

export interface VmctlEvent {
  type: string;
  [field: string]: unknown;
}

export interface ClientOptions {
  /** What comes before "rpc", such as ["ssh", "HOST", "vmctl"]. */
  command?: readonly string[];
  pool?: number;
  onEvent?: (event: VmctlEvent) => void;
}

export type ErrorKind =
  | "failed"
  | "invalid"
  | "not-found"
  | "exists"
  | "busy"
  | "timeout"
  | "closed"
  | "refused";

export class VmctlError extends Error {
  override readonly name = "VmctlError";

  constructor(
    message: string,
    readonly kind: ErrorKind,
  ) {
    super(message);
  }
}
