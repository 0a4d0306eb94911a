import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

REPO = Path(__file__).parents[2]


def test_hadolint_accepts_the_dockerfiles():
    files = sorted(REPO.glob("docker/Dockerfile*"))
    assert len(files) == 3
    subprocess.run([Path(sys.executable).with_name("hadolint"), *files], check=True)


def test_the_serving_images_keep_their_state_in_a_volume():
    for name in ("Dockerfile", "Dockerfile.gpu"):
        text = (REPO / "docker" / name).read_text()
        assert "SHOTPICK_STATE_DIR=/state" in text
        assert "\nVOLUME /state\n" in text.partition("install -d")[2]


def test_the_gpu_requirements_follow_the_project_s():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    lines = (REPO / "requirements/gpu.txt").read_text().splitlines()
    gpu = {Requirement(line).name for line in lines if not line.startswith(("#", "nvidia-"))}
    wanted = [*project["dependencies"], *project["optional-dependencies"]["otel"]]
    cpu = {Requirement(line).name for line in wanted}
    assert gpu ^ cpu == {"faiss-cpu", "faiss-gpu", "onnxruntime", "onnxruntime-gpu", "onnx"}
    assert all("==" in line for line in lines if line.startswith("nvidia-"))
