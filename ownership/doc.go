// Package ownership lets the instances of a service agree on which of them runs
// each key, through a database or etcd that they already share.
//
// Keys are hashed to slots. An instance calls [Join] and is granted some of the
// slots, each with a token that rises whenever the slot changes hands.
// [Member.Do] runs a function if this instance owns a key, [Member.Handler] sends
// an HTTP request to the instance that does, and [Member.Leave] hands the slots
// over. A process that only routes calls [Follow].
//
// That a slot has one owner rests on clocks that run within 5% of the true rate;
// they need not show the same time. A process can also be paused inside a
// function for longer than its grant lasts. To be safe from both, have storage
// refuse an old token, as the adapters' CheckToken does.
package ownership
