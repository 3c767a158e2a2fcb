// Sends Node's fetch, http and https through the sandbox's proxy. NODE_OPTIONS loads this file before every Node
// program in a sandbox. Node ignores the proxy variables by default, and only recent releases have an option for them.
"use strict";

const net = require("node:net");

const proxy = process.env.https_proxy?.startsWith("http://") ? new URL(process.env.https_proxy) : null;
const direct = (process.env.no_proxy ?? "").split(",");

// Calls `done` with a socket that is connected to `host`, over TLS if `secure`. The socket is a CONNECT tunnel through
// the proxy, unless `host` is in no_proxy or is the proxy itself.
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

// Makes an http.Agent open its connections with `connect`. Unix sockets are left alone.
function redirectAgent(agent, secure) {
  const original = agent.createConnection;
  agent.createConnection = function (options, done) {
    if (options.socketPath) return original.call(this, options, done);
    connect({ host: options.host ?? "localhost", port: options.port, secure, options }, done);
  };
}

// Gives fetch a dispatcher that opens its connections with `connect`, unless the program has set up its own. Node does
// not export the dispatcher's class (undici's Agent), so the class is taken from the default dispatcher.
function redirectFetch() {
  const original = globalThis.fetch;
  const key = Symbol.for("undici.globalDispatcher.1");
  let dispatcher;
  globalThis.fetch = function fetch(input, init) {
    new Headers(); // Makes Node load undici, which creates the default dispatcher.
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
