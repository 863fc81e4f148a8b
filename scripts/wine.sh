#!/usr/bin/env bash
# Run the demo, and the tests of kernels, threads, files and the command, on Windows' Python under Wine.
# A bundle and a C library that are exported there must then run on Linux.
# It needs wine and micromamba. Python and its packages are kept in NPYOLO_WINE.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${NPYOLO_WINE:-${XDG_CACHE_HOME:-$HOME/.cache}/npyolo-wine}
site=$home/python/Lib/site-packages

if [[ ! -e $home/ready ]]; then
    micromamba create -qy -p "$home/python" --platform win-64 -c conda-forge python=3.12 >/dev/null
    rm "$home/python/DLLs/_wmi.pyd"  # It crashes Wine 8.
    python -m pip install -q --no-warn-conflicts --no-compile --target "$site" --platform win_amd64 --python-version 3.12 --only-binary=:all: \
        numpy 'numba<0.69' pyyaml pillow tqdm requests 'av<20' pillow-heif tifffile pytest hypothesis colorama ziglang
    touch "$home/ready"
fi
python -m pip install -q --upgrade --no-deps --no-compile --target "$site" .

export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b'
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin" NPYOLO_SHARED=Z:$(realpath "${NPYOLO_SHARED:-../shared}")
export NPYOLO_OWN_TARGET_ONLY=1
# On a Zen 4 or 5, the AVX2 kernel of NumPy's OpenBLAS 0.3.34 overruns its stack in a product of float64 matrices.
export OPENBLAS_CORETYPE=Nehalem
unset NPYOLO_REQUIRE_ALL XDG_CACHE_HOME NPYOLO_CACHE
windows_python() { : | wine "$home/python/python.exe" "$@" 2>&1 | cat; }  # It starts only between pipes.

if (($#)); then
    windows_python "$@"
    exit
fi
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
(cd "$work" && windows_python -m npyolo demo | tee log && grep -q 'Drew 12 shapes and found 12' log)
(cd "$work" && windows_python -m npyolo export "Z:$site/npyolo/demo/shapes.npz" --out bundle --target x86-64 &&
    PYTHONPATH=bundle python -m npyolo benchmark bundle --imgsz 64 --threads 1 --seconds 0)
(cd "$work" && windows_python -m npyolo export "Z:$site/npyolo/demo/shapes.npz" --format c --out c --target x86-64 &&
    python -c 'import PIL.Image, npyolo.demo as d; PIL.Image.fromarray(d.make_scene(0).image).save("scene.ppm")' &&
    cc c/example.c -Lc -lnpyolo -o example && LD_LIBRARY_PATH=c ./example scene.ppm | grep -c .)
windows_python -m pytest -q -p no:cacheprovider --hypothesis-profile sample -k 'not test_an_edit_compiles' \
    tests/kernels/test_*.py tests/cli tests/convert/test_atomic.py \
    tests/model tests/media/test_{ahead,sources}.py tests/predict/test_{output,predict}.py tests/track/test_track.py
