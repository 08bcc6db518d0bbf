package hashing

import "encoding/binary"

// crcTables[n][b] is the CRC of the byte b followed by n zero bytes. Entries
// are words so that each can be xored in straight from memory.
var crcTables [8][256]uint32

func init() {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range crcTables {
			for range 8 {
				crc = crc<<1 ^ crc>>15*polynomial
			}
			crcTables[n][b] = uint32(crc)
		}
	}
}

// CRC16 is CRC-16/XMODEM.
func CRC16(key string) uint16 {
	crc, _ := crc16(key)
	return uint16(crc)
}

// CRC16OfTag is CRC16(Tag(key)), in one pass if the key has no brace.
func CRC16OfTag(key string) uint64 {
	// In a long key, a wasted pass would cost more than the search for a brace.
	if len(key) <= 64 {
		if crc, braces := crc16(key); braces == 0 {
			return uint64(crc)
		}
	}
	crc, _ := crc16(Tag(key))
	return uint64(crc)
}

// crc16Portable takes eight bytes a step, of which only two wait for the step before.
// braces is zero only if there is no '{'.
func crc16Portable(key string) (crc uint32, braces uint64) {
	t, b := &crcTables, Bytes(key)
	for ; len(b) >= 8; b = b[8:] {
		braces |= findBraces(binary.LittleEndian.Uint64(b))
		crc = t[5][b[2]] ^ t[4][b[3]] ^ t[3][b[4]] ^ t[2][b[5]] ^ t[1][b[6]] ^ t[0][b[7]] ^
			t[7][b[0]^byte(crc>>8)] ^ t[6][b[1]^byte(crc)]
	}
	if len(b) >= 4 {
		braces |= findBraces(uint64(binary.LittleEndian.Uint32(b)))
		crc = t[1][b[2]] ^ t[0][b[3]] ^ t[3][b[0]^byte(crc>>8)] ^ t[2][b[1]^byte(crc)]
		b = b[4:]
	}
	for _, c := range b {
		braces |= findBraces(uint64(c))
		crc = crc&0xff<<8 ^ t[0][c^byte(crc>>8)]
	}
	return crc, braces & (0x80 * everyByte)
}

const everyByte = 0x0101010101010101

// findBraces sets the top bit of some byte if any byte of word is '{'.
func findBraces(word uint64) uint64 {
	word ^= '{' * everyByte
	return (word - everyByte) &^ word
}
