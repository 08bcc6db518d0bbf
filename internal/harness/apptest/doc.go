// Package apptest shards a feed reader that was written for one database. Package before
// is that application, and package after the same once it has been converted. The module
// keeps goose and golang-migrate out of the library's dependencies.
package apptest
