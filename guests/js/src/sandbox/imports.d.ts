// What the build gives the bundle: the interfaces of `wasi.wit`, and the author's code.

interface JSON {
  rawJSON(text: string): unknown;
}

declare module "weir:author" {
  const exported: unknown;
  export default exported;
}

declare module "weir:places" {
  const places: import("../runner/places.js").Places;
  export default places;
}

declare module "wasi:cli/environment@0.2.10" {
  export function getEnvironment(): [string, string][];
}

declare module "wasi:io/streams@0.2.10" {
  export type StreamError =
    { tag: "last-operation-failed"; val: Disposable } | { tag: "closed"; val?: undefined };

  export interface InputStream extends Disposable {
    blockingRead(length: bigint): Uint8Array;
  }

  export interface OutputStream extends Disposable {
    blockingWriteAndFlush(contents: Uint8Array): void;
  }
}

declare module "wasi:filesystem/types@0.2.10" {
  import type { InputStream, OutputStream } from "wasi:io/streams@0.2.10";

  export type OpenFlags = Partial<Record<"create" | "directory" | "truncate", boolean>>;
  export type DescriptorFlags = Partial<Record<"read" | "write", boolean>>;

  export interface Descriptor extends Disposable {
    readViaStream(offset: bigint): InputStream;
    writeViaStream(offset: bigint): OutputStream;
    appendViaStream(): OutputStream;
    readDirectory(): Disposable & { readDirectoryEntry(): { name: string } | undefined };
    openAt(
      lookup: { symlinkFollow: boolean },
      path: string,
      how: OpenFlags,
      access: DescriptorFlags,
    ): Descriptor;
  }

  export function filesystemErrorCode(error: Disposable): string | undefined;
}

declare module "wasi:filesystem/preopens@0.2.10" {
  import type { Descriptor } from "wasi:filesystem/types@0.2.10";

  export function getDirectories(): [Descriptor, string][];
}

declare module "wasi:http/types@0.2.10" {
  import type { InputStream, OutputStream } from "wasi:io/streams@0.2.10";

  export interface ErrorCode {
    tag: string;
  }

  export class Fields {
    append(name: string, value: Uint8Array): void;
    entries(): [string, Uint8Array][];
    [Symbol.dispose](): void;
  }

  export class OutgoingRequest {
    constructor(headers: Fields);
    body(): OutgoingBody;
    setMethod(method: { tag: string; val?: string }): void;
    setScheme(scheme: { tag: "HTTP" | "HTTPS" }): void;
    setAuthority(authority: string): void;
    setPathWithQuery(path: string): void;
    [Symbol.dispose](): void;
  }

  export class OutgoingBody {
    static finish(body: OutgoingBody, trailers: undefined): void;
    write(): OutputStream;
    [Symbol.dispose](): void;
  }

  export interface IncomingResponse extends Disposable {
    status(): number;
    headers(): Fields;
    consume(): Disposable & { stream(): InputStream };
  }

  export interface FutureIncomingResponse extends Disposable {
    subscribe(): Disposable & { block(): void };
    get():
      { val?: { tag: "ok"; val: IncomingResponse } | { tag: "err"; val: ErrorCode } } | undefined;
  }

  export function httpErrorCode(error: Disposable): ErrorCode | undefined;
}

declare module "wasi:http/outgoing-handler@0.2.10" {
  import type { FutureIncomingResponse, OutgoingRequest } from "wasi:http/types@0.2.10";

  export function handle(request: OutgoingRequest, options: undefined): FutureIncomingResponse;
}
