// Fulcio, Rekor and a timestamp authority on one loopback port, from @sigstore/mock. It prints a client trust
// configuration as one line, and stops when its stdin closes. The mock speaks to the JavaScript client, so each
// handler first puts the request into the form that it expects.
const crypto = require("node:crypto");
const http = require("node:http");
const asn1js = require("asn1js");
const pkijs = require("pkijs");
const fulcio = require("@sigstore/mock/dist/fulcio");
const rekor = require("@sigstore/mock/dist/rekor");
const timestamp = require("@sigstore/mock/dist/timestamp");

globalThis.crypto ??= crypto.webcrypto;

const keyPair = () => crypto.generateKeyPairSync("ec", { namedCurve: "P-256" });
const sha256 = (data) => crypto.createHash("sha256").update(data).digest();
const base64 = (data) => Buffer.from(data).toString("base64");
const validFor = { start: "2020-01-01T00:00:00Z" };

function logInstance(baseUrl, pair) {
  const der = pair.publicKey.export({ format: "der", type: "spki" });
  return {
    baseUrl,
    hashAlgorithm: "SHA2_256",
    publicKey: { rawBytes: base64(der), keyDetails: "PKIX_ECDSA_P256_SHA_256", validFor },
    logId: { keyId: base64(sha256(der)) },
  };
}

function authority(uri, ...chain) {
  return {
    subject: { organization: "sigstore.mock", commonName: "sigstore" },
    uri,
    certChain: { certificates: chain.map((der) => ({ rawBytes: base64(der) })) },
    validFor,
  };
}

async function start(server, url) {
  const [ctKeys, logKeys] = [keyPair(), keyPair()];
  const ca = await fulcio.initializeCA(keyPair(), await fulcio.initializeCTLog(ctKeys));
  const log = await rekor.initializeTLog(url, logKeys);
  const tsa = await timestamp.initializeTSA(keyPair());

  // The mock encodes a nonce from a JavaScript number, which cannot hold 64 bits.
  const makeInfo = tsa.tstInfo.bind(tsa);
  tsa.tstInfo = (request) => Object.assign(makeInfo({ ...request, nonce: 1 }), { nonce: request.nonce });

  const routes = {
    "/api/v2/signingCert": async (body, headers) => {
      const request = {
        credentials: { oidcIdentityToken: headers.authorization.replace("Bearer ", "") },
        certificateSigningRequest: Buffer.from(JSON.parse(body).certificateSigningRequest, "base64").toString(),
      };
      const reply = await fulcio.fulcioHandler(ca, { subjectClaim: "identity" }).fn(JSON.stringify(request));
      return [reply.statusCode, reply.response];
    },
    "/api/v1/log/entries": async (body) => {
      const { envelope, verifiers } = JSON.parse(body).spec.proposedContent;
      const { payload, signatures } = JSON.parse(envelope);
      const hash = (data) => ({ algorithm: "sha256", value: sha256(data).toString("hex") });
      const spec = {
        envelopeHash: hash(envelope),
        payloadHash: hash(Buffer.from(payload, "base64")),
        signatures: [{ signature: signatures[0].sig, verifier: verifiers[0] }],
      };
      return [201, JSON.stringify(await log.log({ apiVersion: "0.0.1", kind: "dsse", spec }))];
    },
    "/api/v1/timestamp": async (body) => {
      const query = new pkijs.TimeStampReq({ schema: asn1js.fromBER(new Uint8Array(body)).result });
      const reply = await tsa.timestamp({
        artifactHash: Buffer.from(query.messageImprint.hashedMessage.valueBlock.valueHexView),
        hashAlgorithmOID: query.messageImprint.hashAlgorithm.algorithmId,
        nonce: query.nonce,
        policyOID: "1.3.6.1.4.1.57264.2",
        certReq: query.certReq,
      });
      return [200, reply];
    },
  };

  server.on("request", async (request, response) => {
    const chunks = [];
    for await (const chunk of request) chunks.push(chunk);
    const route = routes[request.url.replace(/\/$/, "")] ?? (async () => [404, "{}"]);
    const [status, body] = await route(Buffer.concat(chunks), request.headers).catch((error) => [400, error.stack]);
    response.writeHead(status).end(body);
  });

  const service = (address) => [{ url: address, majorApiVersion: 1, validFor, operator: "sigstore.mock" }];
  return {
    mediaType: "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json",
    trustedRoot: {
      mediaType: "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
      tlogs: [logInstance(url, logKeys)],
      ctlogs: [logInstance(url, ctKeys)],
      certificateAuthorities: [authority(url, ca.rootCertificate)],
      timestampAuthorities: [authority(url, tsa.intCertificate, tsa.rootCertificate)],
    },
    signingConfig: {
      mediaType: "application/vnd.dev.sigstore.signingconfig.v0.2+json",
      caUrls: service(url),
      rekorTlogUrls: service(url),
      tsaUrls: service(`${url}/api/v1/timestamp`),
      rekorTlogConfig: { selector: "ANY" },
      tsaConfig: { selector: "ANY" },
    },
  };
}

const server = http.createServer();
server.listen(0, "127.0.0.1", async () => {
  console.log(JSON.stringify(await start(server, `http://127.0.0.1:${server.address().port}`)));
});
process.stdin.on("end", () => process.exit()).resume();
