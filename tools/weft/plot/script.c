/* The gnuplot commands that all pictures share. */
#include "base/text.h"
#include "tools/weft/plot/plot.h"

#define FONT "DejaVu Sans"
#define PNG_SCALE 1.5 /* for dense screens */

/*
 * Every byte is written as an octal escape, which gnuplot decodes only after it has looked for
 * quotes, commands and macros. gnuplot's SVG output passes "&#x" through unchanged, so in SVG an
 * ampersand is written as "&#x26;".
 */
void plot_quote(const struct plot_script *script, const char *text, size_t max_characters)
{
	char printable[2048];
	const char *c = weft_text_printable(printable, sizeof(printable), text);

	fputc('"', script->out);
	for (size_t characters = 0; *c; c++) {
		bool starts_character = (*c & 0xc0) != 0x80; /* in UTF-8 */

		if (starts_character && characters == max_characters)
			break;
		if (starts_character)
			characters++;
		fprintf(script->out, "\\%03o%s", (unsigned char)*c,
			*c == '&' && script->svg ? "#x26;" : "");
	}
	fputs(*c ? "...\"" : "\"", script->out);
}

void plot_begin(struct plot_script *script, int width, int height, const char *usual_title)
{
	script->width = width;
	script->height = height;
	fputs("set encoding utf8\n", script->out);
	if (script->svg)
		fprintf(script->out, "set terminal svg size %d,%d fontscale 1.333", width, height);
	else
		fprintf(script->out,
			"set terminal pngcairo size %.0f,%.0f fontscale %g linewidth %g pointscale "
			"%g",
			width * PNG_SCALE, height * PNG_SCALE, PNG_SCALE, PNG_SCALE, PNG_SCALE);
	fputs(" noenhanced font '" FONT ",9' background 'white'\n"
	      "set multiplot\n",
	      script->out);
	plot_label(script, script->title ? script->title : usual_title, (size_t)width / 10,
		   width / 2.0, 22, "center font ',12'");
}

void plot_place(const struct plot_script *script, int left, int top, int width, int height)
{
	fprintf(script->out,
		"set lmargin at screen %g\nset rmargin at screen %g\n"
		"set tmargin at screen %g\nset bmargin at screen %g\n",
		(double)left / script->width, (double)(left + width) / script->width,
		1 - (double)top / script->height, 1 - (double)(top + height) / script->height);
}

void plot_label(const struct plot_script *script, const char *text, size_t max_characters, double x,
		double y, const char *style)
{
	fputs("set label ", script->out);
	plot_quote(script, text, max_characters);
	fprintf(script->out, " at screen %g,%g front %s\n", x / script->width,
		1 - y / script->height, style);
}
