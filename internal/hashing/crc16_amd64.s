//go:build !purego

#include "textflag.h"

// The CRC is key * x^16 modulo P = x^16 + x^12 + x^5 + 1, over GF(2).
DATA factors<>+0(SB)/8, $0xaefc  // x^128 mod P, to move a block's low half on by a block
DATA factors<>+8(SB)/8, $0x650b  // x^192 mod P, likewise its high half
DATA factors<>+16(SB)/8, $0x1021 // x^16 mod P, to move the halves on by 16 bits
DATA factors<>+24(SB)/8, $0xeb23 // x^80 mod P
DATA factors<>+32(SB)/8, $0x11303471a041b343 // x^80 / P, less its leading x^64
DATA factors<>+40(SB)/8, $0
GLOBL factors<>(SB), RODATA|NOPTR, $48

// The shuffle at offset 16-n reads a block's first n bytes as a big-endian number.
DATA reverse<>+0(SB)/8, $0x08090a0b0c0d0e0f
DATA reverse<>+8(SB)/8, $0x0001020304050607
DATA reverse<>+16(SB)/8, $0x8080808080808080
DATA reverse<>+24(SB)/8, $0x8080808080808080
GLOBL reverse<>(SB), RODATA|NOPTR, $32

DATA brace<>+0(SB)/8, $0x7b7b7b7b7b7b7b7b
DATA brace<>+8(SB)/8, $0x7b7b7b7b7b7b7b7b
GLOBL brace<>(SB), RODATA|NOPTR, $16

// FOLD multiplies each half of X0 by its factor and adds them. It overwrites X1.
#define FOLD(FACTORS) \
	MOVO      X0, X1;             \
	PCLMULQDQ $0x00, FACTORS, X0; \
	PCLMULQDQ $0x11, FACTORS, X1; \
	PXOR      X1, X0

// func crc16CLMUL(key string) (crc uint32, braces uint64)
TEXT ·crc16CLMUL(SB), NOSPLIT, $0-32
	MOVQ  key_base+0(FP), SI
	MOVQ  key_len+8(FP), CX
	LEAQ  (SI)(CX*1), DI
	LEAQ  reverse<>(SB), AX
	MOVOU (AX), X4
	MOVOU brace<>(SB), X5
	MOVOU factors<>+0(SB), X6
	MOVOU factors<>+16(SB), X7

	// Leading zeros leave this CRC unchanged, so the odd bytes make the first block.
	NEGQ    CX
	ANDQ    $15, CX
	MOVOU   (AX)(CX*1), X1
	MOVOU   (SI), X0
	MOVO    X0, X3
	PCMPEQB X5, X3
	PSHUFB  X1, X0
	SUBQ    CX, SI
	JMP     next

block:
	FOLD(X6)
	MOVOU   (SI), X1
	PSHUFB  X4, X1
	PXOR    X1, X0
	PCMPEQB X5, X1
	POR     X1, X3

next:
	ADDQ $16, SI
	CMPQ SI, DI
	JNE  block

	// Barrett's reduction of the 80 bits that remain.
	FOLD(X7)
	MOVO      X0, X1
	PSRLDQ    $2, X1
	MOVOU     factors<>+32(SB), X2
	PCLMULQDQ $0x00, X1, X2
	PSRLDQ    $8, X2
	PXOR      X2, X1               // the quotient
	PCLMULQDQ $0x00, X7, X1
	PXOR      X1, X0

	MOVL     X0, AX
	MOVWLZX  AX, AX
	MOVL     AX, crc+16(FP)
	PMOVMSKB X3, AX
	MOVQ     AX, braces+24(FP)
	RET
