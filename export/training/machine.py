"""How TensorFlow is set up to train."""

from edgeproof.support.progress import note

# For a child's environment. Without its own allocator, TensorFlow has the system map and zero each large
# tensor anew, which took a third of MobileNetV2's training time.
FOR_TRAINING = {"TF_CPU_ALLOCATOR_USE_BFC": "true"}


def note_gpu() -> None:
    import tensorflow as tf

    for gpu in tf.config.list_physical_devices("GPU")[:1]:
        note(f"Using {tf.config.experimental.get_device_details(gpu).get('device_name', gpu.name)}.")
