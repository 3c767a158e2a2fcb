// Loaded before every Node program in a sandbox. Node's fetch, http and https ignore the proxy variables unless they
// are told otherwise, and only recent releases can be told. This sends them through the sandbox's proxy.
"use strict";

const net = require("node:net");

const proxy = process.env.https_proxy?.startsWith("http://") ? new URL(process.env.https_proxy) : null;
const direct = (process.env.no_proxy ?? "").split(",");

// Calls back with a socket that is connected to the host, over TLS if `secure`.
function connect({ host, port, secure, options }, done) {
  host = host.replace(/^\[|\]$/g, "");
  const ready = (socket) => {
    socket.removeAllListeners("error");
    if (!secure) return done(null, socket);
    const servername = options?.servername || (net.isIP(host) ? undefined : host);
    const secured = require("node:tls").connect({ ...options, path: undefined, socket, host, servername });
    secured.once("error", done).once("secureConnect", () => done(null, secured.off("error", done)));
  };
  if (direct.includes(host) || (host === proxy.hostname && String(port) === proxy.port)) {
    const socket = net.connect(port, host, () => ready(socket)).once("error", done);
    return;
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const createConnection = () => net.connect(proxy.port, proxy.hostname);
  require("node:http")
    .request({ method: "CONNECT", path, headers: { host: path }, createConnection })
    .once("error", done)
    .once("connect", (response, socket) => {
      if (response.statusCode === 200) return ready(socket);
      socket.destroy();
      done(new Error(response.statusMessage));
    })
    .end();
}

function redirectAgent(agent, secure) {
  const original = agent.createConnection;
  agent.createConnection = function (options, done) {
    if (options.socketPath) return original.call(this, options, done);
    connect({ host: options.host ?? "localhost", port: options.port, secure, options }, done);
  };
}

// fetch's own classes are not exported, but its default dispatcher is an instance of the one that is needed.
function redirectFetch() {
  const original = globalThis.fetch;
  const key = Symbol.for("undici.globalDispatcher.1");
  let dispatcher;
  globalThis.fetch = function fetch(input, init) {
    new Headers();
    if (globalThis[key]?.constructor.name !== "Agent") return original(input, init);
    dispatcher ??= new globalThis[key].constructor({
      connect({ hostname, port, protocol }, done) {
        const secure = protocol === "https:";
        connect({ host: hostname, port: port || (secure ? 443 : 80), secure }, done);
      },
    });
    return original(input, { dispatcher, ...init });
  };
}

if (proxy) {
  redirectAgent(require("node:http").globalAgent, false);
  redirectAgent(require("node:https").globalAgent, true);
  if (globalThis.fetch) redirectFetch();
}
