# What recording PyTorch's tensors adds to a training step, on the simulator.
.PHONY: bench-tensors
bench-tensors: $(PYTHON) all sim
	@$(PYTHON) tests/bench/tensors/steps.py $(BUILD) $(MODELS)
