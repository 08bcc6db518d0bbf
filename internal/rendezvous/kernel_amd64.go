//go:build !purego

package rendezvous

import "golang.org/x/sys/cpu"

func (c *class) highest(key uint64) (member int, score uint32) {
	// The vector kernel's fixed cost is that of about four scalar scores.
	if len(c.nodes) <= 4 || !cpu.X86.HasAVX2 {
		return c.highestPortable(key)
	}
	return highestAVX2(key, c.blocks)
}

//go:noescape
func highestAVX2(key uint64, blocks []block) (member int, score uint32)
