# shellcheck shell=bash disable=SC2154
# /usr/lib/envbuild: the guest agent, and what the scanner cannot learn from the root's own files.
folder=root/usr/lib/envbuild
mkdir -p $folder/meta
cp -r --no-preserve=mode "$agent" $folder/guest
for name in "${!documents[@]}"; do
    printf '%s\n' "${documents[$name]}" >"$folder/meta/$name.json"
done
echo '{"format":1,"paths":[]}' >$folder/meta/nix.json
for document in "${nixDocument[@]}"; do
    cat "$document" >$folder/meta/nix.json
done
compile_bytecode root
pack root >"$out"
