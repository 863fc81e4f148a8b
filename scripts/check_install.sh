#!/usr/bin/env bash
# Install the last commit as a user would, from a built wheel and from a git URL, and use it with no torch.
#
#     scripts/check_install.sh python3.11 python3.12 python3.13
#
# It needs uv on the PATH, and yolov8n.pt and bus.jpg under NPYOLO_SHARED (default: ../shared).
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
shared=$(cd "${NPYOLO_SHARED:-$repository/../shared}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

git clone -q "$repository" "$work/clone"
uv build -q --wheel --out-dir "$work" "$work/clone"
rm -rf "$work/clone"

for python in "${@:-python3}"; do
    cache=$(mktemp -d "$work/cache.XXXXXX")  # Empty, so that each Python has to compile the kernels.
    for source in "$work"/*.whl "git+file://$repository"; do
        folder=$(mktemp -d "$work/use.XXXXXX")
        uv venv -q --python "$python" "$folder/venv"
        uv pip install -q --python "$folder/venv" "$source"
        (
            cd "$folder"
            export NPYOLO_CACHE=$cache
            echo "== $(venv/bin/python --version), $source"
            venv/bin/python -c 'import importlib.util as u; assert not u.find_spec("torch"), "torch was installed"'
            venv/bin/npyolo demo | tee demo.log
            NPYOLO_MODELS=$shared/models venv/bin/npyolo predict yolov8n.pt "$shared/images/bus.jpg" --save | tee bus.log
            grep -q 'Drew 12 shapes and found 12' demo.log
            grep -q '4 persons, 1 bus, 1 stop sign' bus.log
            test -s runs/demo/shapes.png
            test -s runs/detect/predict/bus.jpg
        )
    done
done
echo "Every installation works."
