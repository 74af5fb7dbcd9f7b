// Command testdriver is the CSI driver that belay's tests run against.
package main

import "github.com/belay-storage/belay/test/testdriver"

func main() { testdriver.Main() }
