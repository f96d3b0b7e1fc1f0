// Each kernel but the CRC moves 16 bytes a step. A work group takes one tile of `steps` rows, and
// neighbouring items take neighbouring vectors of a row, so that their accesses coalesce.
// Offsets are in bytes, and `count` is in vectors.

#define FOR_EACH_VECTOR(at)                                                       \
  const uint first = get_group_id(0) * get_local_size(0) * steps + get_local_id(0); \
  const uint end = min(count, (uint)(first + get_local_size(0) * steps));          \
  for (uint at = first; at < end; at += get_local_size(0))

kernel void copy(global uchar *dst, uint dst_offset, global const uchar *src, uint src_offset,
                 uint count, uint steps) {
  FOR_EACH_VECTOR(at) vstore16(vload16(at, src + src_offset), at, dst + dst_offset);
}

kernel void fill(global uchar *dst, uint dst_offset, ulong pattern, uint count, uint steps) {
  FOR_EACH_VECTOR(at) vstore16(as_uchar16((ulong2)(pattern)), at, dst + dst_offset);
}

kernel void swap_bytes(global uchar *dst, uint dst_offset, global const uchar *src, uint src_offset,
                       uint width, uint count, uint steps) {
  FOR_EACH_VECTOR(at) {
    uchar16 bytes = vload16(at, src + src_offset).s1032547698badcfe;
    if (width >= 4) bytes = bytes.s23016745ab89efcd;
    if (width >= 8) bytes = bytes.s45670123cdef89ab;
    if (width >= 16) bytes = bytes.s89abcdef01234567;
    vstore16(bytes, at, dst + dst_offset);
  }
}

// Lowers *differing to the first vector that differs.
kernel void compare(global uint *differing, global const uchar *a, uint a_offset,
                    global const uchar *b, uint b_offset, uint count, uint steps) {
  FOR_EACH_VECTOR(at) {
    if (any(vload16(at, a + a_offset) != vload16(at, b + b_offset))) {
      atomic_min(differing, at);
      return;
    }
  }
}

// The CRC-32C register after each block of CRC_BLOCK bytes, from zero. The host chains them.
kernel void crc(global uint *registers, global const uchar *src, uint src_offset, uint count) {
  local uint table[256];
  for (uint byte = get_local_id(0); byte < 256; byte += get_local_size(0)) {
    uint entry = byte;
    for (int bit = 0; bit < 8; bit++) entry = (entry >> 1) ^ (entry & 1 ? 0x82f63b78u : 0);
    table[byte] = entry;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint block = get_global_id(0);
  if (block >= count) return;
  global const uchar *bytes = src + src_offset + block * CRC_BLOCK;
  uint state = 0;
  for (uint at = 0; at < CRC_BLOCK; at++) state = (state >> 8) ^ table[(state ^ bytes[at]) & 0xff];
  registers[block] = state;
}
