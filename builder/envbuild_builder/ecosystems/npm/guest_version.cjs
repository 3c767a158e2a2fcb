// solver.py preloads this file into npm. npm prefers the package versions whose `engines` field accepts the Node that
// it runs on, so this makes the host's Node report the guest's version.
Object.defineProperty(process, "version", { value: `v${process.env.ENVBUILD_GUEST_NODE}` });
