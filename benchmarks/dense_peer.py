"""pydensecrf on a case. As a script, it runs one side on saved arrays, for its peak memory."""

import sys

import numpy as np

COPIED = {"w1": 10, "sigma_alpha": 80, "sigma_beta": 13, "w2": 3, "sigma_gamma": 3}
DEEPLAB = {"w1": 4, "sigma_alpha": 67, "sigma_beta": 3, "w2": 3, "sigma_gamma": 1}
SETTINGS = {"copied": COPIED, "DeepLab": DEEPLAB}


def energies(probabilities):
    return -np.log(np.maximum(probabilities, 1e-5)).reshape(len(probabilities), -1)


def infer(image, unary, w1, sigma_alpha, sigma_beta, w2, sigma_gamma, iterations):
    from pydensecrf import densecrf, utils

    if image.shape[-1] == 3:
        crf = densecrf.DenseCRF2D(image.shape[1], image.shape[0], len(unary))
        crf.addPairwiseGaussian(sigma_gamma, w2)
        crf.addPairwiseBilateral(sigma_alpha, sigma_beta, image, w1)
    else:
        crf, volume = densecrf.DenseCRF(image.size, len(unary)), image
        crf.addPairwiseEnergy(utils.create_pairwise_gaussian([sigma_gamma] * 3, volume.shape), w2)
        crf.addPairwiseEnergy(
            utils.create_pairwise_bilateral([sigma_alpha] * 3, [sigma_beta], volume), w1
        )
    crf.setUnaryEnergy(unary)
    return np.asarray(crf.inference(iterations))


if __name__ == "__main__":
    side, setting = sys.argv[1:]
    if side == "peer":
        infer(np.load("image.npy"), np.load("energies.npy"), **SETTINGS[setting], iterations=5)
    else:
        import crfkit

        arrays = np.load("image.npy"), np.load("probabilities.npy")
        crfkit.refine(*arrays, **SETTINGS[setting], iterations=5)
