"""Mixed precision."""

import torch


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulating it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    """bf16 where it is enabled and the device has it; fp32 otherwise."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_bf16(device))
