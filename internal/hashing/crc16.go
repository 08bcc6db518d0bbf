package hashing

// crcTables[n][b] is the CRC of the byte b followed by n zero bytes.
var crcTables [8][256]uint16

func init() {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range crcTables {
			for range 8 {
				crc = crc<<1 ^ crc>>15*polynomial
			}
			crcTables[n][b] = crc
		}
	}
}

// CRC16 is CRC-16/XMODEM. It takes eight bytes a step, of which only two wait
// for the step before.
func CRC16(key string) uint16 {
	t := &crcTables
	var crc uint16
	for ; len(key) >= 8; key = key[8:] {
		crc = t[5][key[2]] ^ t[4][key[3]] ^ t[3][key[4]] ^ t[2][key[5]] ^ t[1][key[6]] ^ t[0][key[7]] ^
			t[7][key[0]^byte(crc>>8)] ^ t[6][key[1]^byte(crc)]
	}
	if len(key) >= 4 {
		crc = t[1][key[2]] ^ t[0][key[3]] ^ t[3][key[0]^byte(crc>>8)] ^ t[2][key[1]^byte(crc)]
		key = key[4:]
	}
	for i := range len(key) {
		crc = crc<<8 ^ t[0][key[i]^byte(crc>>8)]
	}
	return crc
}
