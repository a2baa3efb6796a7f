"""The colour of each class, the same on the campaign page and in a DICOM SEG."""

import colorsys

GOLDEN_TURN = 0.381966


def class_colour(value: int) -> tuple[int, int, int]:
    """Red, green and blue from 0 to 255, for a class's value 1..n. Neighbouring values get distant hues."""
    shares = colorsys.hsv_to_rgb((value - 1) * GOLDEN_TURN % 1, 0.75 - 0.25 * (value // 9 % 2), 0.95)
    red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue
