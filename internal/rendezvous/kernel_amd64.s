//go:build !purego

#include "textflag.h"

DATA laneNumbers<>+0(SB)/8, $0x0000000100000000
DATA laneNumbers<>+8(SB)/8, $0x0000000300000002
DATA laneNumbers<>+16(SB)/8, $0x0000000500000004
DATA laneNumbers<>+24(SB)/8, $0x0000000700000006
GLOBL laneNumbers<>(SB), RODATA|NOPTR, $32

DATA constants<>+0(SB)/4, $0x7feb352d
DATA constants<>+4(SB)/4, $0x846ca68b
DATA constants<>+8(SB)/4, $8
DATA constants<>+12(SB)/4, $0x7fffffff
DATA constants<>+16(SB)/4, $0x4f800000 // 2^32 as a float32
GLOBL constants<>(SB), RODATA|NOPTR, $20

// ACROSS leaves OP of all lanes of V in every lane. It overwrites Y8.
#define ACROSS(OP, V) \
	VPERM2I128 $1, V, V, Y8; \
	OP         Y8, V, V;     \
	VPSHUFD    $0x4e, V, Y8; \
	OP         Y8, V, V;     \
	VPSHUFD    $0xb1, V, Y8; \
	OP         Y8, V, V

// SCORE leaves in Y8 the scores of the block at SI, given the key's halves in
// Y0 and Y1 and the multipliers in Y2 and Y3. It overwrites Y9.
#define SCORE \
	VPXOR   (SI), Y0, Y8;   \
	VPMULLD Y2, Y8, Y8;     \
	VPSRLD  $15, Y8, Y9;    \
	VPXOR   Y9, Y8, Y8;     \
	VPXOR   32(SI), Y1, Y9; \
	VPADDD  Y9, Y8, Y8;     \
	VPMULLD Y3, Y8, Y8

// func highestAVX2(key uint64, blocks []block) (member int, score uint32)
TEXT ·highestAVX2(SB), NOSPLIT, $0-44
	MOVQ         blocks_base+8(FP), SI
	MOVQ         blocks_len+16(FP), CX
	LEAQ         key+0(FP), AX
	VPBROADCASTD (AX), Y0              // low half of the key
	VPBROADCASTD 4(AX), Y1             // high half
	VPBROADCASTD constants<>+0(SB), Y2
	VPBROADCASTD constants<>+4(SB), Y3
	VPBROADCASTD constants<>+8(SB), Y4
	VMOVDQU      laneNumbers<>(SB), Y5 // the members being scored
	VPXOR        Y6, Y6, Y6            // each lane's highest score
	VMOVDQU      Y5, Y7                // and the member that has it

block:
	SCORE

	// A lane whose maximum is unchanged keeps its member, so the first wins a tie.
	VPMAXUD   Y6, Y8, Y8
	VPCMPEQD  Y6, Y8, Y9
	VMOVDQA   Y8, Y6
	VPBLENDVB Y9, Y7, Y5, Y7
	VPADDD    Y4, Y5, Y5
	ADDQ      $64, SI
	DECQ      CX
	JNZ       block

	// Take the lowest member among the lanes that hold the highest score.
	VMOVDQA  Y6, Y0
	ACROSS(VPMAXUD, Y0)
	VPCMPEQD Y0, Y6, Y6
	VPANDN   Y6, Y7, Y7 // inverted member where the score is highest, else 0
	ACROSS(VPMAXUD, Y7)

	VMOVD X7, AX
	NOTL  AX
	MOVQ  AX, member+32(FP)
	VMOVD X0, AX
	MOVL  AX, score+40(FP)
	VZEROUPPER
	RET

// MERGE joins the lowest two of each lane, in X6 and X7, with those in X8 and X9.
#define MERGE \
	VPMINUD X9, X7, X7; \
	VPMAXUD X8, X6, X9; \
	VPMINUD X8, X6, X6; \
	VPMINUD X9, X7, X7

// func lowestTwoAVX2(key uint64, blocks []boundBlock, nodeMask, floor, open uint32) (first, second uint32)
TEXT ·lowestTwoAVX2(SB), NOSPLIT, $0-56
	MOVQ         blocks_base+8(FP), SI
	MOVQ         blocks_len+16(FP), CX
	LEAQ         key+0(FP), AX
	VPBROADCASTD (AX), Y0
	VPBROADCASTD 4(AX), Y1
	VPBROADCASTD constants<>+0(SB), Y2
	VPBROADCASTD constants<>+4(SB), Y3
	VPBROADCASTD constants<>+8(SB), Y4
	VPBROADCASTD constants<>+12(SB), Y10
	VPBROADCASTD constants<>+16(SB), Y11
	VBROADCASTSS nodeMask+32(FP), Y12
	VBROADCASTSS open+40(FP), Y13
	VPXOR        Y14, Y14, Y14
	VBROADCASTSS floor+36(FP), Y8
	VMOVDQU      laneNumbers<>(SB), Y5
	VPSUBD       Y8, Y5, Y5            // the nodes being scored, less the floor
	VPCMPEQD     Y6, Y6, Y6            // each lane's lowest
	VMOVDQA      Y6, Y7                // and second lowest

block:
	SCORE
	VPSRLD    $1, Y8, Y8
	VPXOR     Y10, Y8, Y8
	VCVTDQ2PS Y8, Y8
	VADDPS    Y11, Y8, Y9
	VMULPS    64(SI), Y8, Y8
	VMULPS    Y9, Y8, Y8
	VPANDN    Y8, Y12, Y8
	VPADDD    Y5, Y8, Y8

	// A node whose zone is not open gets all ones.
	VPAND    96(SI), Y13, Y9
	VPCMPEQD Y14, Y9, Y9
	VPOR     Y9, Y8, Y8

	VPMAXUD Y8, Y6, Y9
	VPMINUD Y8, Y6, Y6
	VPMINUD Y9, Y7, Y7
	VPADDD  Y4, Y5, Y5
	ADDQ    $128, SI
	DECQ    CX
	JNZ     block

	VEXTRACTI128 $1, Y6, X8
	VEXTRACTI128 $1, Y7, X9
	MERGE
	VPSHUFD      $0x4e, X6, X8
	VPSHUFD      $0x4e, X7, X9
	MERGE
	VPSHUFD      $0xb1, X6, X8
	VPSHUFD      $0xb1, X7, X9
	MERGE

	VMOVD X6, AX
	MOVL  AX, first+48(FP)
	VMOVD X7, AX
	MOVL  AX, second+52(FP)
	VZEROUPPER
	RET
