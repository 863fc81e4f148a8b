#!/usr/bin/env bash
# Execute the AVX-512, AVX-512 VNNI and AVX-VNNI kernels under Bochs, and require the bits of this CPU's AVX2.
# It checks results, not speed. It needs x86-64 Debian 12, e2fsprogs, xz and npyolo[export] on the PATH.
# It installs nothing. Debian 12's Bochs has no CPU with AVX-VNNI, so Debian 13's is unpacked into NPYOLO_BOCHS.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
home=$(realpath -m "${NPYOLO_BOCHS:-${XDG_CACHE_HOME:-$HOME/.cache}/npyolo-bochs}") && root=$home/root
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
cd "$work"
export PATH=$PATH:/usr/sbin

apt_13() {
    "$1" -qq -o Dir::Etc::SourceList="$work/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::lists="$work/apt/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt" \
        -o APT::Sandbox::User="$(id -un)" "${@:2}"
}
from_13() { "$root/usr/lib64/ld-linux-x86-64.so.2" --library-path "$root/usr/lib/x86_64-linux-gnu" "$root/usr/bin/$1" "${@:2}"; }
if [[ ! -e $home/ready ]]; then
    mkdir -p apt/{lists,archives}/partial "$root"
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main' | sed -n 1p)
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] ${mirror:?apt has no source for Debian 12} trixie main" >apt/sources.list
    apt_13 apt-get update
    apt_13 apt-get install -y --download-only --no-install-recommends \
        bochs bochs-term bochsbios vgabios ncurses-base busybox-static isolinux syslinux-common xorriso
    (cd apt/archives && apt_13 apt-get download "$(apt_13 apt-cache depends linux-image-cloud-amd64 | grep -o 'linux-image-[0-9].*')")
    for package in apt/archives/*.deb; do dpkg -x "$package" "$root"; done
    touch "$home/ready"
fi

echo "== The models, their bundles, and what AVX2 gives"
mkdir -p guest/{dev,proc,lib,lib64,site,python/{bin,lib}}
cp "$scripts/fingerprints.py" guest
NPYOLO_TARGET=x86-64-v3 python guest/fingerprints.py make
NPYOLO_TARGET=x86-64-v3 python guest/fingerprints.py x86-64-v3:float32,int8 >expected
npyolo export guest/int8.npz --target x86-64-v3 --out guest/x86-64-v3+avxvnni >/dev/null
npyolo export guest/int8.npz --target x86-64-v4 --out guest/x86-64-v4+vnni >/dev/null
# A bundle takes the best library that it lists. One that lists none for VNNI runs as it does on a CPU without.
cp -a guest/x86-64-v4{+vnni,}
sed -i 's/"x86-64-v4+vnni"/"unlisted"/' guest/x86-64-v4/npyolo_kernels/cpu/kernels.json
jobs=(x86-64-v4:float32,int8 x86-64-v4+vnni:int8 x86-64-v3+avxvnni:int8)

# The guest's disk holds this machine's own Python and NumPy.
python=$(realpath "$(command -v python)")
stdlib=$(python -c 'import os; print(os.path.dirname(os.__file__))')
site=$(python -c 'import numpy; print(numpy.__path__[0] + "/..")')
cp "$python" guest/python/bin/python
tar -C "$stdlib/.." --exclude={site-packages,test,'config-*','*.opt-?.pyc'} -c "${stdlib##*/}" | tar -xC guest/python/lib
tar -C "$site" --exclude=tests -c numpy numpy.libs | tar -xC guest/site
ldd "$python" "$stdlib"/lib-dynload/*.so "$site"/numpy/_core/_multiarray_umath*.so |
    awk '$3 ~ /^\// && $3 !~ /numpy.libs/ { print $3 }' | sort -u | xargs cp -Lf -t guest/lib
cp -L /lib64/ld-linux-x86-64.so.2 guest/lib64
mke2fs -q -t ext4 -O ^metadata_csum,^has_journal -d guest disk.img 504M >/dev/null

# A CD boots Linux, which mounts the disk, runs the jobs and powers off.
mkdir -p cd initrd/{bin,dev,mnt}
modules="scsi_common scsi_mod sd_mod libata ata_piix"
for name in $modules; do xz -dc "$(find "$root/usr/lib/modules" -name "$name.ko.xz")" >"initrd/$name.ko"; done
cp "$root/usr/bin/busybox" initrd/bin
cat >initrd/init <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for name in $modules; do insmod /\$name.ko; done
until [ -e /dev/sda ]; do sleep 0.1; done
mount -t ext4 /dev/sda /mnt && mount -t proc proc /mnt/proc && mount -t devtmpfs dev /mnt/dev
PYTHONPATH=/site OPENBLAS_NUM_THREADS=1 chroot /mnt /python/bin/python -S /fingerprints.py ${jobs[*]}
poweroff -f
END
chmod +x initrd/init && (cd initrd && find . | bin/busybox cpio -o -H newc >../cd/initrd 2>/dev/null)
cp "$root"/boot/vmlinuz-* cd/vmlinuz
cp "$root"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} cd
# Linux panics on Bochs's AMX unless it is cleared. An idle guest would spin for ever, so a panic ends in a reset.
echo "default vmlinuz initrd=initrd console=ttyS0,115200 quiet edd=off mitigations=off nosmp nokaslr no5lvl ibt=off" \
    "cryptomgr.notests init_on_alloc=0 tsc=reliable clearcpuid=amx_tile,xsaves,xsavec,pku,aperfmperf,waitpkg" \
    "panic=-1 reboot=t" >cd/isolinux.cfg
from_13 xorriso -report_about WARNING -as mkisofs -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table cd

echo "== A Sapphire Rapids, which has both kinds of VNNI"
cat >bochsrc <<END
cpu: model=sapphire_rapids, ips=50000000, reset_on_triple_fault=0
memory: guest=384, host=384
romimage: file="$root/usr/share/bochs/BIOS-bochs-latest", options=fastboot
vgaromimage: file="$root/usr/share/vgabios/vgabios.bin"
display_library: term
sound: driver=dummy
speaker: enabled=0
clock: sync=none
ata0-master: type=disk, path=disk.img, mode=flat
ata1-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
log: log
panic: action=fatal
END
(   # Bochs ignores SIGTERM, and its exit status says nothing of the guest.
    export TERM=vt100 TERMINFO=$root/usr/share/terminfo LTDL_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu/bochs/plugins
    ulimit -t 600
    from_13 bochs-bin -q -f bochsrc </dev/null >screen 2>&1 || true
)
cat console || { tail screen log && exit 1; }
for job in "${jobs[@]}"; do
    for precision in $(tr , ' ' <<<"${job#*:}"); do
        line="${job%:*} $(grep -o "$precision .*" expected)"
        grep -qF "$line" console || { echo "Expected: $line" && exit 1; }
    done
done
echo "Each gives the bits of AVX2."
