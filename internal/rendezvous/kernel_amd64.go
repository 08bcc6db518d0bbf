//go:build !purego

package rendezvous

import "golang.org/x/sys/cpu"

var vectorized = cpu.X86.HasAVX2

func (c *class) highest(key uint64) (member int, score uint32) {
	// The vector kernel's fixed cost is that of about four scalar scores.
	if len(c.nodes) <= 4 || !vectorized {
		return c.highestPortable(key)
	}
	return highestAVX2(key, c.blocks)
}

//go:noescape
func highestAVX2(key uint64, blocks []block) (member int, score uint32)

func (b *bounds) lowestTwo(key uint64, floor, open uint32) (first, second uint32) {
	if !vectorized {
		return b.lowestTwoPortable(key, floor, open)
	}
	return lowestTwoAVX2(key, b.blocks, b.nodeMask, floor, open)
}

//go:noescape
func lowestTwoAVX2(key uint64, blocks []boundBlock, nodeMask, floor, open uint32) (first, second uint32)
