"""Measurements that take too long for the tests, and the client code that they share with the demo and the tests."""
