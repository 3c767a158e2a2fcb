// npm prefers the versions whose `engines` suit the Node that it runs on. This makes that the guest's Node.
Object.defineProperty(process, "version", { value: `v${process.env.ENVBUILD_GUEST_NODE}` });
