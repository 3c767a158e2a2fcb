name: Publish envbuild images
description: >-
  Locks, builds and signs envbuild specs, and pushes the images to an OCI registry. The job needs `contents: read`,
  `id-token: write` to sign keyless, and `packages: write` to push to GitHub's registry.

inputs:
  spec:
    description: The path of the spec to publish. By default it is ./envbuild.toml, or else every spec in ./envs/.
    default: ""
  lock:
    description: "`check` fails unless the committed lock fits the spec. `update` locks first, keeping the pins that fit."
    default: check
  registry:
    description: >-
      Where to push, such as ghcr.io/example/envs. Each image goes to REGISTRY/NAME:TAG. Without it, nothing is pushed.
    default: ""
  tag:
    description: The tag to push.
    default: latest
  username:
    description: The user name with which to log in to the registry.
    default: ${{ github.actor }}
  password:
    description: The registry's password or token. Without it, the job's own `docker login` is used.
    default: ""
  key:
    description: >-
      The text of the private signing key, which should come from a secret. Without it, the job signs keyless, which
      records the signature in Sigstore's public transparency log.
    default: ""
  key-password:
    description: The password of `key`, if that is encrypted.
    default: ""
  trust-config:
    description: The path of a private Sigstore instance's trust configuration, for keyless signing.
    default: ""

outputs:
  images:
    description: A JSON list with the `name`, digest (`image`) and, when pushed, `reference` of each image.
    value: ${{ steps.publish.outputs.images }}

runs:
  using: composite
  steps:
    - shell: bash
      run: command -v envbuild >/dev/null || "$GITHUB_ACTION_PATH/../setup/install.sh"
    - id: publish
      shell: bash
      env:
        INPUT_SPEC: ${{ inputs.spec }}
        INPUT_LOCK: ${{ inputs.lock }}
        INPUT_REGISTRY: ${{ inputs.registry }}
        INPUT_TAG: ${{ inputs.tag }}
        INPUT_USERNAME: ${{ inputs.username }}
        INPUT_PASSWORD: ${{ inputs.password }}
        INPUT_KEY: ${{ inputs.key }}
        INPUT_KEY_PASSWORD: ${{ inputs.key-password }}
        INPUT_TRUST_CONFIG: ${{ inputs.trust-config }}
      run: '"$GITHUB_ACTION_PATH/publish.sh"'
