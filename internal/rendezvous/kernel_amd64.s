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
GLOBL constants<>(SB), RODATA|NOPTR, $12

// ACROSS leaves OP of all lanes of V in every lane. It overwrites Y8.
#define ACROSS(OP, V) \
	VPERM2I128 $1, V, V, Y8; \
	OP         Y8, V, V;     \
	VPSHUFD    $0x4e, V, Y8; \
	OP         Y8, V, V;     \
	VPSHUFD    $0xb1, V, Y8; \
	OP         Y8, V, V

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
	VPXOR   (SI), Y0, Y8
	VPMULLD Y2, Y8, Y8
	VPSRLD  $15, Y8, Y9
	VPXOR   Y9, Y8, Y8
	VPXOR   32(SI), Y1, Y9
	VPADDD  Y9, Y8, Y8
	VPMULLD Y3, Y8, Y8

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
