# shellcheck shell=bash
# A build has only one user, so `chown` changes nothing. What setup gives to the sandbox's user is noted instead.
chown() {
    command chown "$@" || return
    local argument owner=
    for argument; do
        if [[ $argument == -* ]]; then
            continue
        elif [[ -z $owner ]]; then
            owner=$argument
        elif [[ ${owner%%[:.]*} =~ ^(sandbox|1000)$ ]]; then
            realpath -z -- "$argument" >>/run/envbuild/given
        fi
    done
}
