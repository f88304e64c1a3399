# The how-to on embedding, with a real model from Hugging Face.
.PHONY: test-embedding

test-embedding: $(DEV)
	$(BIN)/python -m pip install -q --disable-pip-version-check \
		huggingface_hub onnxruntime 'tokenizers>=1'
	$(BIN)/pytest -q tests/embedding
