"""Models from the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_folder(repository: str) -> Path:
    """Without the copies of the weights in other formats."""
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(repository, allow_patterns=patterns))
