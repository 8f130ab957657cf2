"""Slow float64 NumPy versions of the mathematics, written from the equations."""

import numpy as np

RANGES = {"tanh": (-1, 1), "sigmoid": (0, 1), "relu": (0, np.inf)}


def sigmoid(a):
    return 0.5 * (1 + np.tanh(a / 2))


def activate(name, a):
    """Return an activation's value and its derivative."""
    if name == "tanh":
        return np.tanh(a), 1 - np.tanh(a) ** 2
    if name == "sigmoid":
        return sigmoid(a), sigmoid(a) * (1 - sigmoid(a))
    if name == "relu":
        return np.maximum(a, 0), (a > 0) * 1.0
    return a, np.ones_like(a)


def sparsifying_logistic(z, eta, beta, saturation, zeta=1.0):
    """Return the outputs for rows `z`, and zeta after each row."""
    outputs, zetas = [], []
    for row in np.asarray(z, "float64"):
        drive = eta * np.exp(beta * row)
        total = drive + (1 - eta) * zeta
        outputs.append(drive / total)
        zeta = total if saturation is None else np.minimum(saturation, total)
        zetas.append(zeta)
    return np.array(outputs), np.array(zetas)


def auto_associator_step(weights, x, seen, rate, config, sparsify):
    """Return `[W, b, V, c]` after one row's updates; `seen` is the corrupted row."""
    W, b, V, c = (np.array(w, "float64") for w in weights)
    name, output = config["activation"], config["output_activation"]
    low = RANGES[name][0] if sparsify else 0

    y, slope = activate(name, seen @ W + b)
    if config["sparsify"] == "forward":
        y, slope = sparsify(y), slope * (sparsify(y) == y)
    guess, output_slope = activate(output, (y - low) @ V + c)
    if config["reconstruction_loss"] == "squared_error":
        delta = 2 * (guess - x) * output_slope
    else:
        delta = guess - x  # For a sigmoid, and for a tanh rescaled to [0, 1].
    back = (V @ delta) * slope
    step_W, step_V = np.outer(seen, back), np.outer(y - low, delta)
    if config["tied"]:
        step_W = step_W + step_V.T
    W, b, V, c = W - rate * step_W, b - rate * back, V - rate * step_V, c - rate * delta
    if config["sparsify"] == "forward":
        config["firings"] = config.get("firings", 0) + (y > low)
        b = b + waking(config["firings"], 20 * rate)

    if sparsify and config["sparsify"] == "target":
        y, slope = activate(name, x @ W + b)
        factor = config["sparsity_rate"]
        if factor == "auto":
            rule = config["rule"]["config"]
            middle = sum(RANGES[name]) / 2 if name != "relu" else 0
            active = y > (rule.get("threshold") or middle)
            excess = active.mean() / max(0.135, rule.get("k", 3) / len(y))
            factor = 0.1 * np.where(active, np.clip(excess**8, 1, 30), 0)
        back = factor * rate * 2 * (y - sparsify(y)) * slope
        W, b = W - np.outer(x, back), b - back
    return [W, b, W.T if config["tied"] else V, c]


def waking(firings, rate):
    """Return what a step adds to the biases, given how often the units fired."""
    return (firings <= firings.mean() / 16) * rate * min(1, firings.mean() / 8)


def autoencoder_step(weights, x, rate, keep, ends, l1):
    """Return `[W, b, D, c]` after one batch. `keep` gives the mask of the codes."""
    W, b, D, c = (np.array(w, "float64") for w in weights)
    scores = x @ W + b
    fires = keep(scores) & (scores > 0)
    z, lengths = scores * fires, np.linalg.norm(D, axis=1)
    back, step_D, step_c = (
        l1 * lengths + 0 * z,
        l1 * (z.sum(0) / lengths)[:, None] * D,
        0,
    )
    for end in ends:
        delta = 2 * (z[:, :end] @ D[:end] + c - x) / len(ends)
        back[:, :end] += delta @ D[:end].T
        step_D[:end] += z[:, :end].T @ delta
        step_c = step_c + delta.sum(axis=0)
    back, size = back * fires, rate / len(x)
    D = D - size * step_D
    D /= np.maximum(1, np.linalg.norm(D, axis=1, keepdims=True))
    b = b - size * back.sum(axis=0) + waking(fires.sum(axis=0), 3 * rate)
    return [W - size * x.T @ back, b, D, c - size * step_c]


def torus(height, width):
    """Return the matrix of the topographic map's 3x3 average."""
    matrix = np.zeros((height * width,) * 2)
    for i, j in np.ndindex(matrix.shape):
        down, across = abs(i // width - j // width), abs(i % width - j % width)
        down, across = min(down, height - down), min(across, width - across)
        if max(down, across) <= 1:
            matrix[i, j] = [0.23, 0.12, 0.08][down + across]
    return matrix


def code_search(weights, x, zeta, config, steps):
    """Return one row's best `z`, its sparse code and its energy."""
    W, b, V, c = weights
    eta, beta, start = config["eta"], config["beta"], x @ W + b
    K = torus(*config["topography"]) if config["topography"] else np.eye(len(b))

    def code(z):
        return sparsifying_logistic([z @ K], eta, beta, None, zeta)[0][0]

    def energy(z):
        return (np.sum((z - start) ** 2) + np.sum((x - code(z) @ V - c) ** 2)) / 2

    z, size = start, 0.7
    for step in range(steps):
        s = code(z)
        J = beta * s * (1 - s)
        gradient = z - start + K @ (J * (V @ (s @ V + c - x)))
        if config["solver"] == "gradient_descent":
            move = 0.1 * 0.8 ** (step // 10) * gradient
        else:
            curvature = 1 + K**2 @ (J**2 * np.diag(V @ V.T))
            move = size * np.clip(gradient / curvature, -3 / beta, 3 / beta)
        if energy(z - move) < energy(z):
            z, size = z - move, min(1, size * 1.25)
        else:
            size /= 2
    return z, code(z), energy(z), z @ K


def energy_based_step(weights, x, zeta, rate, config):
    """Return `[W, b, V, c]` and zeta after one row."""
    W, b, V, c = weights = [np.array(w, "float64") for w in weights]
    z, s, _, mixed = code_search(weights, x, zeta, config, config["search_steps"])
    guess_gap, miss = x @ W + b - z, s @ V + c - x

    def penalty(w):
        return config["l1"] * np.sign(w) + 2 * config["l2"] * w

    encoder_rate = rate * config["encoder_rate"]
    weights = [
        W - encoder_rate * (np.outer(x, guess_gap) + penalty(W)),
        b,  # Always zero: this encoder has no bias.
        V - rate * (np.outer(s, miss) + penalty(V)),
        c - rate * miss,
    ]
    settings = (config["eta"], config["beta"], config["saturation"])
    return weights, sparsifying_logistic([mixed], *settings, zeta)[1][0]


def unexplained_variance(x, reconstructions):
    x = np.asarray(x, "float64")
    return np.sum((x - reconstructions) ** 2) / np.sum((x - x.mean(axis=0)) ** 2)


def winners(codes, rate):
    maps = codes.reshape(len(codes), -1, codes.shape[-1])
    kept = np.zeros_like(maps)
    for unit in range(maps.shape[-1]):
        ranked = np.argsort(-maps[:, :, unit].max(axis=1), kind="stable")
        for row in ranked[: int(np.ceil(round(rate * len(codes), 6)))]:
            place = maps[row, :, unit].argmax()
            kept[row, place, unit] = maps[row, place, unit]
    return kept.reshape(codes.shape)


def convolve(x, kernel, side, padding):
    edge = (side // 2,) * 2 if padding == "same" else (0, 0)
    x = np.pad(x, [(0, 0), edge, edge, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (1, 2))
    return np.moveaxis(windows, 3, 5).reshape(*windows.shape[:3], -1) @ kernel.reshape(
        -1, kernel.shape[-1]
    )


def max_pool(x, size, stride):
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
    return windows[:, ::stride, ::stride].max(axis=(4, 5))


def zca(patches):
    """Return the matrix that whitens flat patches, and keeps their mean square."""
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    matrix = axes / np.sqrt(variances + 0.1 * variances.mean()) @ axes.T
    return matrix * np.sqrt(np.mean(patches**2) / np.mean((patches @ matrix) ** 2))


def winners_loss(x, target, stages, weights, bias, rate):
    """The convolutional coder's loss; `weights` is kernels, biases, then atoms."""
    maps = x
    margin, step, atoms = 0, 2 ** (len(stages) - 1), weights[-1]
    for index, stage in enumerate(stages):
        side = len(stage.kernel)
        maps = max_pool(maps, 2, 2) if index else maps
        maps = convolve(maps, weights[index], side, stage.padding)
        maps = np.maximum(maps + weights[len(stages) + index], 0)
        margin += 2**index * (side // 2) * (stage.padding == "same")

    # Maps much wider than 12 are cut into tiles, each with its own winners.
    counts = [max(1, round(side / 12)) for side in maps.shape[1:3]]
    high, wide = (side // n for side, n in zip(maps.shape[1:3], counts, strict=True))
    corners = [(n, i * high, j * wide) for n, i, j in np.ndindex(len(x), *counts)]
    tiles = np.stack([maps[n, i : i + high, j : j + wide] for n, i, j in corners])
    kept, size = winners(tiles, rate), atoms.shape[1]
    canvas = np.zeros(
        (len(x), x.shape[1] + 2 * size, x.shape[2] + 2 * size, x.shape[3])
    )
    for tile, i, j, unit in np.argwhere(kept):
        n, top, left = corners[tile]
        top, left = step * (top + i), step * (left + j)
        stroke = kept[tile, i, j, unit] * atoms[unit]
        canvas[n, top : top + size, left : left + size] += stroke
    painted = canvas[:, margin : margin + x.shape[1], margin : margin + x.shape[2]]
    return np.sum((painted + bias - target) ** 2) / len(x)


def ridge(features, labels, queries):
    """Return the labels that a linear classifier of unit-length rows predicts."""
    mean = features.mean(axis=0)
    a, b = (v - mean for v in (features, queries))
    a, b = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (a, b))
    targets = np.eye(labels.max() + 1)[labels]
    return (b @ a.T @ np.linalg.solve(a @ a.T + 0.2 * np.eye(len(a)), targets)).argmax(
        1
    )


def shrink(a, thresholds, signed=True):
    return np.maximum(a - thresholds, 0) - signed * np.maximum(-a - thresholds, 0)


def lista(x, W, laterals, gains, thresholds, signed):
    z = shrink(x @ W * gains[0], abs(thresholds[0]), signed)
    for S, gain, threshold in zip(laterals, gains[1:], thresholds[1:], strict=True):
        z = shrink(x @ W * gain + z @ S, abs(threshold), signed)
    return z


def fista(x, z, D, l1, signed, steps, size):
    ahead = z
    for t in range(steps):
        new = shrink(ahead + size * (x - ahead @ D) @ D.T, size * l1, signed)
        z, ahead = new, new + t / (t + 3) * (new - z)
    return z


def rbm_joint(x, h, W, b, c, variance):
    """The energy of every row with every hidden state. No `variance` means binary."""
    own = np.sum(x * x, axis=1) / (2 * variance) if variance else 0
    return (own - x @ c)[:, None] - (x @ W + b) @ h.T


def goh_targets(h, rate):
    for axis in (1, 0):
        n, ranks = h.shape[axis], h.argsort(axis, kind="stable").argsort(axis)
        points = (ranks[..., None] + (np.arange(1000) + 0.5) / 1000) / n
        h = np.mean(points ** (1 / rate - 1), axis=-1)
    return h


def score_matching(energy, x, step=1e-4):
    """Each row's `|grad E|^2 / 2 - trace(hessian E)`, by central differences."""
    total = 0
    for move in step * np.eye(x.shape[1]):
        up, here, down = (energy(x + sign * move) for sign in (1, 0, -1))
        total += ((up - down) / (2 * step)) ** 2 / 2 - (up - 2 * here + down) / step**2
    return total
