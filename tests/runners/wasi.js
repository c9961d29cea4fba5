// node wasi.js PROGRAM runs a WebAssembly program, which sees the environment and the current folder.
const { readFileSync } = require('node:fs');
const { WASI } = require('node:wasi');

// Node 20 can abort in WASI calls that take V8's fast path.
require('node:v8').setFlagsFromString('--no-turbo-fast-api-calls');

const args = process.argv.slice(2);
const wasi = new WASI({ version: 'preview1', args, env: process.env, preopens: { '.': '.' }, returnOnExit: true });
const program = new WebAssembly.Module(readFileSync(args[0]));
process.exitCode = wasi.start(new WebAssembly.Instance(program, { wasi_snapshot_preview1: wasi.wasiImport }));
