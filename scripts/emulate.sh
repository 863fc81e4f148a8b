#!/usr/bin/env bash
# Run npyolo on CPUs that this x86-64 Debian 12 machine does not have, under user-mode QEMU:
#   - the installed package on a Cortex-A72: it compiles some kernels there, and they pass their tests;
#   - all the kernels' tests on a Cortex-A72, and int8's also on an A76, which has the dot product;
#   - aarch64 bundles on both, exported here, on the NumPy and Pillow of Raspberry Pi OS 12 and nothing else;
#   - an x86 CPU without AVX: its own bundle runs, and a newer CPU's is refused.
# It checks results, not speed. It needs npyolo[export] on the PATH, and installs nothing:
# QEMU and Arm's Python are unpacked into NPYOLO_ARM, because installing QEMU would register binfmt handlers.
set -euo pipefail
cd "$(dirname "$0")/.."
export NPYOLO_OWN_TARGET_ONLY=1
model=${1:?usage: scripts/emulate.sh MODEL PICTURE} picture=${2:?usage: scripts/emulate.sh MODEL PICTURE}
arm=${NPYOLO_ARM:-${XDG_CACHE_HOME:-$HOME/.cache}/npyolo-arm}
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT

apt_arm() {
    apt-get -qqy -o Dir::State::lists="$arm/lists" -o Dir::State::status="$arm/status" -o Dir::Cache="$arm/apt" \
        -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Architectures::=amd64 \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
wheels() {  # wheels FOLDER MACHINE PACKAGE...
    python -m pip install -q --no-warn-conflicts --upgrade --target "$arm/$1" --only-binary=:all: --python-version 3.11 \
        --platform "manylinux_2_28_$2" --platform "manylinux2014_$2" "${@:3}"
}
if [[ ! -e $arm/ready ]]; then
    mkdir -p "$arm"/{lists,apt/archives}/partial && touch "$arm/status"
    apt_arm update
    (cd "$arm" && apt_arm download qemu-user-static:amd64 && dpkg -x qemu-user-static_*.deb qemu)
    apt_arm install --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$arm"/apt/archives/*.deb; do dpkg -x "$package" "$arm/root"; done
    wheels full aarch64 'numba==0.68.*' pyyaml pillow tqdm pytest hypothesis
    wheels board aarch64 numpy==1.24.2 pillow==9.4.0
    wheels old-pc x86_64 numpy==1.24.2 pillow==9.4.0
    touch "$arm/ready"
fi
on_arm() { "$arm/qemu/usr/bin/qemu-aarch64-static" -cpu "${core:-cortex-a72}" -L "$arm/root" "$arm/root/usr/bin/python3.11" "$@"; }
on_old_pc() {  # The host may have chosen NumPy's BLAS kernels for its own CPU.
    OPENBLAS_CORETYPE=Nehalem "$arm/qemu/usr/bin/qemu-x86_64-static" -cpu Nehalem "$(command -v python)" -S "$@"
}

predict='import sys; from npyolo import YOLO; result = YOLO(sys.argv[1], device=sys.argv[3])(sys.argv[2])[0]
result.save(sys.argv[4] + ".jpg"); print(*result.boxes.data.ravel().tolist(), file=open(sys.argv[4], "w"))'
same() {  # The tolerances of final detections, against the NumPy reference.
    python -c 'import sys, numpy as np
ours, theirs = (np.loadtxt(name).reshape(-1, 6) for name in sys.argv[1:])
assert len(theirs) and ours.shape == theirs.shape and (abs(ours - theirs) <= [0.05] * 4 + [2e-4, 0]).all(), ours
print(len(ours), "detections agree with the reference")' "$1" "$work/${2:-reference}"
}
python -c "$predict" "$model" "$picture" numpy "$work/reference"

npyolo export "$model" --out "$work/aarch64" --target aarch64 >/dev/null
npyolo export "$model" --out "$work/x86-64" --target x86-64 >/dev/null
npyolo export "$model" --out "$work/int8" --target aarch64 --int8 >/dev/null

kernel_tests() {  # kernel_tests FOLDER_OF_NPYOLO_KERNELS PYTEST_ARGUMENT...
    PYTHONPATH=$1:$PWD:$PWD/weights_convert:$arm/full NPYOLO_CACHE=$arm/kernels \
        on_arm -m pytest -q -p no:cacheprovider --hypothesis-profile sample "${@:2}"
}
echo "== The installed package on a Cortex-A72"  # Compiling under emulation is slow, so it does only a few kernels.
kernel_tests "$PWD/kernels" tests/kernels/test_steps.py -k 'test_stem or test_softmax'

echo "== The kernels on a Cortex-A72 and an A76"  # A bundle's, which are the same as the package's.
mkdir "$work/source" && cp -r kernels/npyolo_kernels "$work/source"
cp "$work"/int8/npyolo_kernels/cpu/{*.so,kernels.json} "$work/source/npyolo_kernels/cpu"
kernel_tests "$work/source" tests/kernels/test_{steps,int8_steps,vision_kernels,operators}.py
# With the dot product, no layer uses Winograd's algorithm.
core=cortex-a76 kernel_tests "$work/source" tests/kernels/test_int8_steps.py -k 'not winograd and not sparse'

picture=$(realpath "$picture") && cd "$work"  # Away from the source, so that only the bundles can be imported.

echo "== An aarch64 bundle on NumPy 1.24 and Pillow 9.4"
PYTHONPATH=aarch64:$arm/board on_arm -c "$predict" aarch64 "$picture" cpu board
same board

echo "== An int8 bundle on both, against the same model on this CPU"
python -c "$predict" int8 "$picture" cpu reference-int8
for core in cortex-a72:aarch64 cortex-a76:aarch64+dotprod; do
    check="from npyolo_kernels.cpu.backend import load_library; assert load_library().target.name == '${core#*:}'"
    core=${core%:*} PYTHONPATH=int8:$arm/board on_arm -c "$check; $predict" int8 "$picture" cpu board
    same board reference-int8
done

echo "== An x86 CPU without AVX"
PYTHONPATH=x86-64:$arm/old-pc on_old_pc -c "$predict" x86-64 "$picture" cpu old-pc
same old-pc
sed -i 's/"x86-64"/"x86-64-v3"/' x86-64/npyolo_kernels/cpu/kernels.json
{ PYTHONPATH=x86-64:$arm/old-pc on_old_pc -c "$predict" x86-64 "$picture" cpu refused 2>&1 || true; } | grep 'OSError.*cannot run'
