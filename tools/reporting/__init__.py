"""Progress bars, figures and HTML reports."""
