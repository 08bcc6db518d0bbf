package hashing

import (
	"strings"
	"testing"

	"github.com/spaolacci/murmur3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func bitwiseCRC16(key string) (crc uint16) {
	for _, b := range []byte(key) {
		crc ^= uint16(b) << 8
		for range 8 {
			if crc&0x8000 != 0 {
				crc = crc<<1 ^ 0x1021
			} else {
				crc <<= 1
			}
		}
	}
	return crc
}

// randomKeys returns keys of every length up to 100, some with braces.
func randomKeys(t *testing.T) []string {
	r := seeded.Rand(t)
	var keys []string
	for i := range 20000 {
		key := make([]byte, i%101)
		for j := range key {
			key[j] = byte(r.Uint32())
		}
		if len(key) > 0 && r.IntN(2) == 0 {
			key[r.IntN(len(key))], key[r.IntN(len(key))] = '{', '}'
		}
		keys = append(keys, string(key))
	}
	return keys
}

func TestCRC16KernelsMatchTheBitwiseDefinition(t *testing.T) {
	assert.Equal(t, uint16(0x31c3), CRC16("123456789"), "the check value of CRC-16/XMODEM")
	for _, key := range randomKeys(t) {
		for _, kernel := range []func(string) (uint32, uint64){crc16, crc16Portable} {
			crc, braces := kernel(key)
			require.Equal(t, uint32(bitwiseCRC16(key)), crc, "%q", key)
			require.Equal(t, strings.Contains(key, "{"), braces != 0, "%q", key)
		}
		require.Equal(t, uint64(bitwiseCRC16(Tag(key))), CRC16OfTag(key), "%q", key)
	}
}

func TestMurmur3x32MatchesTheStreamingImplementation(t *testing.T) {
	for i, key := range randomKeys(t) {
		reference := murmur3.New32WithSeed(uint32(i))
		_, err := reference.Write([]byte(key))
		require.NoError(t, err)
		require.Equal(t, reference.Sum32(), Murmur3x32(key, uint32(i)), "%q", key)
	}
}

func TestTag(t *testing.T) {
	for key, tag := range map[string]string{
		"": "", "a": "a", "{a}": "a", "x{a}y{b}": "a", "{}{a}": "{}{a}", "{{a}}": "{a", "}{a": "}{a", "}{a}": "a",
	} {
		assert.Equal(t, tag, Tag(key), "%q", key)
	}
}

func TestMixIsSplitMix64(t *testing.T) {
	assert.Equal(t, uint64(0xe220a8397b1dcdaf), Mix(Gamma), "the first output from seed 0")
}
