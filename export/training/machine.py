"""How TensorFlow is set up to train."""

import os

from edgeproof.support.progress import note

# For a child's environment. Without its own allocator, TensorFlow has the system map and zero each large
# tensor anew. Without oneDNN, which it picks only on some CPUs, depthwise layers' gradients are slow.
FOR_TRAINING = {
    name: os.environ.get(name, value)
    for name, value in (("TF_CPU_ALLOCATOR_USE_BFC", "true"), ("TF_ENABLE_ONEDNN_OPTS", "1"))
}


def note_gpu() -> None:
    import tensorflow as tf

    for gpu in tf.config.list_physical_devices("GPU")[:1]:
        note(f"Using {tf.config.experimental.get_device_details(gpu).get('device_name', gpu.name)}.")
