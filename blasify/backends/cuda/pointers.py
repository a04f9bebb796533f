"""What the driver knows of an address."""

from cuda.bindings import driver

from blasify.cache import Cache

_ATTRIBUTE = driver.CUpointer_attribute
_IDENTITY = _ATTRIBUTE.CU_POINTER_ATTRIBUTE_BUFFER_ID
# Memory that is mapped in pieces, as PyTorch's expandable segments are, has one range.
_WANTED = (
    _ATTRIBUTE.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    _ATTRIBUTE.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    _ATTRIBUTE.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
)
_MOST_KNOWN = 4096

# By address and identity, which no later allocation repeats. It saves two calls of three.
_known = Cache[tuple[int, int], tuple[int, int, int]](_MOST_KNOWN)


def allocation(address: int, is_fresh: bool = True) -> tuple[int, int, int] | None:
    """Gives the device and the half-open range of the allocation, if `address` is in one."""
    status, identity = driver.cuPointerGetAttribute(_IDENTITY, address)
    if not is_fresh and not status and (found := _known.get((address, identity))):
        return found
    replies = [driver.cuPointerGetAttribute(attribute, address) for attribute in _WANTED]
    if any(reply[0] for reply in replies):
        return None
    device, start, nbytes = (int(reply[1]) for reply in replies)
    if device < 0 or not start <= address < start + nbytes:
        return None
    _known.add((address, identity), found := (device, start, start + nbytes))
    return found
