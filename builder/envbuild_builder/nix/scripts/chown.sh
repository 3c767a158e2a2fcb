# shellcheck shell=bash
# Wraps `chown` for the spec's `setup` commands, whose shells load this file through BASH_ENV.
#
# A build has only one user, so the real chown changes nothing (see filter.sh). This wrapper records the paths that are
# given to the sandbox's user, and setup.sh sets their owner when it packs the root.
#
# setup.sh fills in the @placeholders@. Variables would be visible to the spec's commands.
chown() {
    command chown "$@" || return
    local argument owner=
    for argument; do
        if [[ $argument == -* ]]; then
            continue
        elif [[ -z $owner ]]; then
            owner=$argument
        elif [[ ${owner%%[:.]*} =~ ^(@userName@|@userId@)$ ]]; then
            realpath -z -- "$argument" >>/run/envbuild/given
        fi
    done
}
