"""Install crfkit as users do, each way in a clean environment, and use it: make installs

It takes several minutes and downloads PyTorch, so `make test` leaves it out. Name cases to run few.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")

TAG = """
crfkit train examples/ingredients/train.txt -o model.crf
crfkit eval model.crf examples/ingredients/test.txt
"""
REFINE = """
python examples/flower.py .
crfkit refine flower.png flower.npy -o labels.png
"""
INFER = r"""
printf 'MARKOV\n2\n2 2\n1\n2 0 1\n4\n3 1 1 5\n' > pair.uai
crfkit infer pair.uai | grep '0.4 0.6'
"""
_ARRAYS = "import numpy as np; x = np.random.rand(1, 9, 9).astype('f'); np.save('p.npy', x[0])"
EXTRAS = {
    "torch": "crfkit train examples/ingredients/train.txt -o n.crf --model bilstm-crf --epochs 1",
    "triton": 'TRITON_INTERPRET=1 python -c "import torch, crfkit; '
    "crfkit.nn.CRF(3, backend='triton').decode(torch.zeros(1, 2, 3))\"",
    "dask": TAG + 'python -c "import crfkit, dask.bag as b; '
    "print(crfkit.cluster.tag(crfkit.load('model.crf'), b.from_sequence([['2', 'eggs']]))"
    ".compute(scheduler='sync'))\"",
    "geo": f"python -c \"{_ARRAYS}; import rasterio as r; r.open('i.tif', 'w', 'GTiff', 9, 9, 1, "
    "'EPSG:4326', r.Affine(1, 0, 5, 0, -1, 50), 'float32').write(x)\"\n"
    "crfkit refine i.tif p.npy -o labels.tif",
    "nifti": f'python -c "{_ARRAYS}; import nibabel as n; x = x.repeat(9, 0); '
    "[n.save(n.Nifti1Image(x, np.eye(4)), f) for f in ('i.nii', 'p.nii')]\"\n"
    "crfkit refine i.nii p.nii -o labels.nii",
}


def cases(wheel):
    """For each, what to ask of the installer and what to run."""
    # Triton 3.6's interpreter, which stands in for a GPU, needs a NumPy older than crfkit's.
    jobs = [TAG, REFINE, INFER, *(job for extra, job in EXTRAS.items() if extra != "triton")]
    return {
        "wheel": ([wheel], TAG + REFINE + INFER),
        "git": ([f"git+{ROOT.as_uri()}"], TAG),
        "read-only": ([wheel], TAG),
        **{extra: ([f"{wheel}[{extra}]"], job) for extra, job in EXTRAS.items()},
        "oldest": (
            ["--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", wheel]
            + [f"--extra={extra}" for extra in EXTRAS],
            "\n".join(jobs),
        ),
    }


def check(name, request, job, folder):
    environment = folder / "environment"
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, environment], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", environment, *request], check=True)
    shutil.copytree(ROOT / "examples", folder / "examples")
    variables = {"PATH": f"{environment / 'bin'}{os.pathsep}{os.defpath}", "HOME": str(folder)}
    if name == "read-only":  # Files in the place of folders stop even the superuser.
        for package in environment.glob("lib/*/site-packages/crfkit/**/__init__.py"):
            package.with_name("__pycache__").touch()
        subprocess.run(["chmod", "-R", "a-w", *environment.glob("lib/*/*/crfkit")], check=True)
        variables["HOME"] = os.devnull
    subprocess.run(["bash", "-euo", "pipefail", "-c", job], cwd=folder, env=variables, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built:
        subprocess.run([UV, "build", "-q", "--out-dir", built, ROOT], check=True)
        known = cases(next(Path(built).glob("*.whl")))
        for name in sys.argv[1:] or known:
            with tempfile.TemporaryDirectory() as folder:
                check(name, *known[name], Path(folder))
            print(f"{name}: passed", flush=True)
