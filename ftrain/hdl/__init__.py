"""From MyHDL to Verilog or VHDL, and from Verilog to a simulator."""
