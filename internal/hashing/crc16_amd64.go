//go:build !purego

package hashing

import "golang.org/x/sys/cpu"

var hasCLMUL = cpu.X86.HasPCLMULQDQ && cpu.X86.HasSSSE3

func crc16(key string) (crc uint32, braces uint64) {
	if len(key) >= 16 && hasCLMUL {
		return crc16CLMUL(key)
	}
	return crc16Portable(key)
}

// crc16CLMUL needs at least 16 bytes.
//
//go:noescape
func crc16CLMUL(key string) (crc uint32, braces uint64)
