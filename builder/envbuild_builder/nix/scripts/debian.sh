# shellcheck shell=bash disable=SC2034,SC2154
# Installs the folder `debs` with the root's own dpkg, on top of `below` or from nothing. Maintainer scripts really run.

dpkg() {
    enter root dpkg --force-unsafe-io --no-debsig --log /dev/null --abort-after 100000 "$@"
}

# dpkg makes a file with no permissions and then sets them, which does nothing where they include a setuid bit.
give_plain_permissions() {
    find root ! -type l -perm 0 -exec chmod 755 {} +
}

lay_out_base() {
    local folder deb
    mkdir -p root/{dev,proc,run,sys,etc/dpkg/dpkg.cfg.d,var/lib/dpkg}
    for folder in bin sbin lib lib64; do
        mkdir -p root/usr/$folder
        ln -s usr/$folder root/$folder
    done
    # Enough for dpkg and the maintainer scripts to run. dpkg then unpacks all of it again, and records it.
    for deb in debs/*.deb; do
        busybox ar -p "$deb" data.tar | tar -x -C root --no-same-owner --no-same-permissions --keep-directory-symlink \
            --anchored --exclude=./usr/share/{doc,info,lintian,locale,man,zoneinfo} --exclude './usr/lib/python3*'
    done
    : >root/var/lib/dpkg/status
    if ((${#excluded[@]})); then
        {
            printf 'path-exclude=%s\n' "${excluded[@]}"
            printf 'path-include=/usr/share/doc/*/%s\n' copyright 'COPYING*' 'LICEN[CS]E*' 'NOTICE*'
            printf 'path-include=%s\n' '/usr/share/man/man[0-9]' /usr/share/locale/locale.alias
        } >root/etc/dpkg/dpkg.cfg.d/envbuild
    fi
}

install_base() {
    dpkg --force-depends --install /run/debs/base-passwd.deb
    dpkg --force-depends --install /run/debs/{base-files,mawk}.deb
    rm debs/{base-passwd,base-files,mawk}.deb
    local rest=(debs/*.deb)
    dpkg --force-depends --unpack "${rest[@]/#//run/}"
    give_plain_permissions
    dpkg --force-depends --force-configure-any --configure --pending
}

# A package is unpacked only once its Pre-Depends are configured, so this takes a round for each level of those.
install_on_top() {
    local left=(debs/*.deb) before name
    while :; do
        before=${#left[@]}
        dpkg --unpack "${left[@]/#//run/}" && break
        give_plain_permissions
        dpkg --configure --pending || true
        # shellcheck disable=SC2016
        for name in $(enter root dpkg-query -Wf '${db:Status-Status} ${Package}\n' | sed -n '/^not-installed/!s/.* //p'); do
            rm -f "debs/$name.deb"
        done
        left=(debs/*.deb)
        ((${#left[@]} && ${#left[@]} < before)) || fail "dpkg could not unpack ${left[*]#debs/}"
    done
    give_plain_permissions
    dpkg --configure --pending
}

add_sandbox_user() {
    echo 'sandbox:x:1000:1000:Sandbox:/home/sandbox:/bin/bash' >>root/etc/passwd
    echo 'sandbox:x:1000:' >>root/etc/group
    if [[ -f root/etc/shadow ]]; then
        enter root sh -c 'pwconv && grpconv'
    fi
    mkdir -p "${sandbox_folders[@]/#/root}"
    cp -rT root/etc/skel root/home/sandbox
    echo sandbox >root/etc/hostname
    printf '127.0.0.1\tlocalhost sandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n' >root/etc/hosts
    : >root/etc/resolv.conf
    echo "PATH=$guest_path" >root/etc/profile.d/envbuild.sh # /etc/profile resets it in a login shell
}

work_in_memory "$debs" "${below[@]}"
cp -r --no-preserve=mode "$debs" debs
if ((${#below[@]})); then
    unpack root "${below[@]}"
else
    lay_out_base
fi

enter_options=(
    --ro-bind "$PWD/debs" /run/debs --ro-bind "$restamp" /run/restamp.py
    --setenv PATH /usr/sbin:/usr/bin:/sbin:/bin --setenv PYTHONDONTWRITEBYTECODE 1
    --setenv DEBIAN_FRONTEND noninteractive --setenv DEBCONF_NONINTERACTIVE_SEEN true
)
printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
chmod 755 root/usr/sbin/policy-rc.d
if ((${#below[@]})); then
    install_on_top
else
    install_base
    add_sandbox_user
fi
rm root/usr/sbin/policy-rc.d
enter root python3 -I -S -B /run/restamp.py "$SOURCE_DATE_EPOCH" /usr/lib /usr/share
tidy root

mkdir "$out"
find root -type l -printf '/%P\n%l\0' | sort -z >"$out/links"
find root -type d -printf '/%P\0' | sort -z >"$out/folders"
pack root >"$out/root.tar"
