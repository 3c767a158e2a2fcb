#!/usr/bin/env bash
# Locks, signs and pushes images for action.yml.
# The action's inputs arrive as INPUT_* variables and are not pasted into the script, so none can become shell code.
set -euo pipefail

# Take the secrets out of the environment, so that each reaches only the command that needs it.
key=${INPUT_KEY:-} key_password=${INPUT_KEY_PASSWORD:-} password=${INPUT_PASSWORD:-}
unset INPUT_KEY INPUT_KEY_PASSWORD INPUT_PASSWORD

spec=()
[ -z "${INPUT_SPEC:-}" ] || spec=(-- "$INPUT_SPEC")
case $INPUT_LOCK in
  check) envbuild lock --check "${spec[@]}" ;;
  update) envbuild lock "${spec[@]}" ;;
  *) echo "error: \`lock\` must be check or update" >&2; exit 2 ;;
esac

if [ -n "$key" ]; then
  signed=$(ENVBUILD_KEY=$key ENVBUILD_KEY_PASSWORD=$key_password envbuild sign --json "${spec[@]}")
else
  signed=$(envbuild sign --json --keyless ${INPUT_TRUST_CONFIG:+--trust-config "$INPUT_TRUST_CONFIG"} "${spec[@]}")
fi
images=$(jq -c 'map({name, image})' <<<"$signed")

if [ -n "${INPUT_REGISTRY:-}" ]; then
  registry=${INPUT_REGISTRY#oci://}
  registry=${registry%/}
  registry=${registry,,} # a GitHub owner's name may have capitals, but an OCI repository's name may not
  if [ -n "$password" ]; then
    # Log in through a temporary Docker configuration, which leaves the job's own untouched.
    DOCKER_CONFIG=$(mktemp -d)
    export DOCKER_CONFIG
    trap 'rm -r "$DOCKER_CONFIG"' EXIT
    SECRET=$password jq -n --arg host "${registry%%/*}" \
      '{auths: {($host): {username: env.INPUT_USERNAME, password: env.SECRET}}}' >"$DOCKER_CONFIG/config.json"
  fi
  for name in $(jq -r '.[].name' <<<"$images"); do
    envbuild push "$name" "oci://$registry/$name:$INPUT_TAG"
  done
  images=$(jq -c --arg base "oci://$registry" 'map(.reference = "\($base)/\(.name)@\(.image)")' <<<"$images")
fi

echo "images=$images" >>"$GITHUB_OUTPUT"
jq -r '.[] | "- \(.name): `\(.reference // .image)`"' <<<"$images" >>"$GITHUB_STEP_SUMMARY"
